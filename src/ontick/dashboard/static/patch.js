// Makes the page like a fresh copy by changing only what differs, so scroll, focus, selection and typed text stay.

export function patchKeepingFocus(root, fresh) {
  const focused = document.activeElement;
  const section = focused?.closest("section");
  patch(root, fresh);
  // A link whose row has moved was made anew. The focus goes to its twin, and never to another link.
  if (focused?.matches("a") && !focused.isConnected) {
    const links = [...(section?.querySelectorAll("a") ?? []), ...root.querySelectorAll("a")];
    const twin = links.find((link) => link.isConnected && keyOf(link) === keyOf(focused));
    twin?.focus({ preventScroll: true });
  }
}

// An element is only ever turned into one with the same key, so a link or a button keeps its meaning.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  const keys = ["id", "data-key", "href", "action"].map((name) => node.getAttribute(name));
  return keys.find((key) => key !== null) ?? null;
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    patchText(node, fresh.data);
  } else if (!node.isEqualNode(fresh)) {
    patchAttributes(node, fresh);
    patchChildren(node, fresh);
  }
}

// Replacing text would drop a selection in it, so selected output is only added to.
function patchText(node, text) {
  if (node.data === text) return;
  const selection = getSelection();
  const isSelectedOutput = node.parentNode.matches("pre") && !selection.isCollapsed && selection.containsNode(node, true);
  if (text.startsWith(node.data)) node.appendData(text.slice(node.data.length));
  else if (!isSelectedOutput) node.data = text;
}

function patchAttributes(node, fresh) {
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

function patchChildren(node, fresh) {
  let next = node.firstChild;
  const removeUntil = (last) => {
    while (next !== last) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    if (key !== null) {
      let twin = next;
      while (twin && keyOf(twin) !== key) twin = twin.nextSibling;
      if (twin) removeUntil(twin);
    }
    if (next?.nodeName === child.nodeName && keyOf(next) === key) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      node.insertBefore(child, next);
    }
  }
  removeUntil(null);
}

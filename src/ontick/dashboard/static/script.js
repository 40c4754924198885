// Keeps pages fresh, and previews forms as they are typed in. The server renders everything.

const SHORTEST_WAIT = 2000;
const PATIENCE = 20000;
const main = document.getElementById("main");
const stale = document.getElementById("stale");
const liveButton = document.getElementById("live");
let isHeld = sessionStorage.getItem("ontick-held") === "true";
let latestRequest = 0;
let typingTimer;

// Changes only what differs, so scroll, focus, selection and typed text stay.
function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.isEqualNode(fresh)) return;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);

  // A row has a key, so that a link which has the focus never becomes that of another run or job.
  const idOf = (each) => each.getAttribute?.("id") ?? each.dataset?.key ?? null;
  let next = node.firstChild;
  const removeUntil = (last) => {
    while (next !== last) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    if (idOf(child)) {
      let twin = next;
      while (twin && idOf(twin) !== idOf(child)) twin = twin.nextSibling;
      if (twin) removeUntil(twin);
    }
    if (next?.nodeName === child.nodeName && idOf(next) === idOf(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      node.insertBefore(child, next);
    }
  }
  removeUntil(null);
}

function show(page) {
  const old = main.querySelector("[data-follow]");
  const wasAtEnd = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  patch(main, page.getElementById("main"));
  patch(document.getElementById("clock"), page.getElementById("clock"));
  document.title = page.title;
  if (wasAtEnd) followOutput();
  showLiveButton();
}

function followOutput() {
  const output = main.querySelector("[data-follow]");
  if (output) output.scrollTop = output.scrollHeight;
}

// When a page cannot be had, the last one stays, under a banner that says why.
async function load(address, options = {}) {
  const request = ++latestRequest;
  let trouble = "";
  try {
    const response = await fetch(address, { ...options, redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    const failure = page.getElementById("failure");
    if (response.ok || (failure && document.getElementById("failure"))) show(page);
    else if (failure) trouble = `${failure.querySelector("h1").textContent}. ${failure.querySelector("p").textContent}`;
    else if (response.status >= 500) trouble = `The server answered ${response.status}`;
    else trouble = "You may be signed out; reload the page";
  } catch {
    if (request !== latestRequest) return;
    trouble = "The dashboard cannot be reached";
  }
  const message = trouble && `${trouble.replace(/\.$/, "")}. This page is as of ${document.getElementById("clock").textContent}.`;
  if (stale.textContent !== message) stale.textContent = message;
  stale.hidden = !trouble;
}

// A slow server is asked less often, so that a tab takes at most a twentieth of its time.
async function keepFresh() {
  const began = performance.now();
  if ("live" in main.dataset && !isHeld && !document.hidden) await load(location.href);
  const took = performance.now() - began;
  setTimeout(keepFresh, stale.hidden ? Math.max(SHORTEST_WAIT, 20 * took) : SHORTEST_WAIT);
}

function preview(form) {
  const fields = new URLSearchParams(new FormData(form));
  if (form.method === "post") {
    fields.set("preview", "1");
    load(form.action, { method: "POST", body: fields });
  } else {
    history.replaceState(null, "", `?${new URLSearchParams([...fields].filter(([, value]) => value))}`);
    load(location.href);
  }
}

function showLiveButton() {
  liveButton.hidden = !("live" in main.dataset);
  liveButton.textContent = isHeld ? "Held" : "Live";
  liveButton.classList.toggle("held", isHeld);
}

main.addEventListener("input", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
  } else if (target.form?.matches("[data-instant]")) {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(preview, 150, target.form);
  }
});

// A double click would run a job twice.
let lastChange = -Infinity;
main.addEventListener("submit", (event) => {
  clearTimeout(typingTimer);
  if (event.target.method !== "post") return;
  if (event.timeStamp - lastChange < PATIENCE) event.preventDefault();
  else lastChange = event.timeStamp;
});
addEventListener("pageshow", () => (lastChange = -Infinity));

liveButton.addEventListener("click", () => {
  isHeld = !isHeld;
  sessionStorage.setItem("ontick-held", isHeld);
  showLiveButton();
});

// The notice of a change is for this visit, and not for a reload or a copied link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
}
showLiveButton();
followOutput();
setTimeout(keepFresh, SHORTEST_WAIT);

// Keeps pages fresh, previews forms as they are typed in, and sends changes. The server renders everything.

import { patchKeepingFocus } from "./patch.js";

const SHORTEST_WAIT = 2000;
const LONGEST_WAIT = 10000;
const SLOW = 5000;
const PATIENCE = 20000;
const TYPING_PAUSE = 150;

const main = document.getElementById("main");
const clock = document.getElementById("clock");
const stale = document.getElementById("stale");
const refusal = document.getElementById("refusal");
const liveButton = document.getElementById("live");

let isHeld = sessionStorage.getItem("ontick-held") === "true";
let isSending = false;
let isEditingSearch = false; // the current entry of the browser's history is the one being typed
let latestRequest = 0; // an answer to any earlier request is dropped
let typingTimer;

// Asking the server.

// Gives the page that came back, and a sentence if it is not the one that was asked for.
async function ask(address, options = {}) {
  let response, text;
  try {
    const headers = { "Ontick-Script": "1" };
    response = await fetch(address, { ...options, headers, redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
    text = await response.text();
  } catch {
    return { trouble: "The dashboard cannot be reached.", isUnanswered: true };
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const failure = page.getElementById("failure");
  const next = response.headers.get("Ontick-Location");
  if (next) return { next };
  if (failure) return { page, trouble: `${failure.querySelector("h1").textContent}. ${failure.querySelector("p").textContent}` };
  if (page.querySelector("main[data-state]")) return { page };
  if (response.headers.has("Ontick-Refusal")) return { trouble: text };
  // A redirect has the status 0.
  if ([0, 200, 401, 403].includes(response.status)) return { trouble: "You seem to be signed out. Sign in again in another tab." };
  return { trouble: `The server answered ${response.status}.`, isUnanswered: response.status >= 500 };
}

function say(banner, message) {
  if (banner.textContent !== message) banner.textContent = message;
  banner.hidden = !message;
}

function markStale(trouble) {
  say(stale, trouble && `${trouble} This page is as of ${clock.textContent}.`);
  showLiveButton();
}

// When a page cannot be had, the last one stays, under a banner that says why.
async function load(address, options) {
  const request = ++latestRequest;
  const slowTimer = setTimeout(() => {
    if (request === latestRequest && stale.hidden) markStale("The dashboard is slow to answer.");
  }, SLOW);
  const { page, trouble } = await ask(address, options);
  clearTimeout(slowTimer);
  if (request !== latestRequest) return;
  const isErrorPage = document.getElementById("failure") !== null;
  if (page && (!trouble || isErrorPage)) show(page);
  else markStale(trouble);
}

function show(page) {
  const fresh = page.getElementById("main");
  const output = main.querySelector("[data-follow]");
  const wasAtEnd = !output || output.scrollHeight - output.scrollTop - output.clientHeight < 8;
  // A notice speaks of the state that the page had when it came.
  if (fresh.dataset.state !== main.dataset.state) document.getElementById("notice")?.remove();
  patchKeepingFocus(main, fresh);
  clock.textContent = page.getElementById("clock").textContent;
  document.title = page.title;
  if (wasAtEnd && getSelection().isCollapsed) followOutput();
  markStale("");
}

function followOutput() {
  const output = main.querySelector("[data-follow]");
  if (output) output.scrollTop = output.scrollHeight;
}

// Refreshing.

// A slow server is asked less often, so that a tab takes little of its time.
async function keepFresh() {
  const began = performance.now();
  if ("live" in main.dataset && !isHeld && !isSending && !document.hidden) await load(location.href);
  const took = performance.now() - began;
  const wait = Math.min(Math.max(SHORTEST_WAIT, 20 * took), LONGEST_WAIT);
  setTimeout(keepFresh, stale.hidden ? wait : SHORTEST_WAIT);
}

function showLiveButton() {
  let label = "Live";
  if (isHeld) label = "Held";
  else if (!stale.hidden) label = "Stale";
  liveButton.hidden = !("live" in main.dataset);
  liveButton.textContent = label;
  liveButton.className = label.toLowerCase();
}

liveButton.addEventListener("click", () => {
  isHeld = !isHeld;
  sessionStorage.setItem("ontick-held", isHeld);
  showLiveButton();
});

// Forms.

function fieldsOf(form) {
  return new URLSearchParams(new FormData(form));
}

function preview(form) {
  if (form.method === "post") {
    const body = fieldsOf(form);
    body.set("preview", "1");
    load(form.action, { method: "POST", body });
  } else {
    load(location.href);
  }
}

// What is shown no longer fits the fields, so it cannot be acted on until the next preview has come.
function outdatePreview() {
  latestRequest += 1;
  for (const part of main.querySelectorAll("[data-previewed]")) {
    part.setAttribute("aria-busy", "true");
    for (const button of part.querySelectorAll("button")) button.disabled = true;
  }
}

// The address follows the fields. Each search, up to its Enter, is one step of the browser's Back.
function followFields(form) {
  let fields = [...fieldsOf(form)];
  if (form.matches("[role=search]")) fields = fields.filter(([, value]) => value);
  const address = `?${new URLSearchParams(fields)}`;
  if (isEditingSearch) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  isEditingSearch = true;
}

function previewSoon(form) {
  if (form.method === "get") followFields(form);
  outdatePreview();
  clearTimeout(typingTimer);
  typingTimer = setTimeout(preview, TYPING_PAUSE, form);
}

main.addEventListener("input", ({ target }) => {
  const form = target.form;
  if (target.matches("[data-all]")) {
    for (const box of form.querySelectorAll("[name=id]:enabled")) box.checked = target.checked;
  } else if (form?.matches("[data-instant]")) {
    previewSoon(form);
  }
});

addEventListener("popstate", async () => {
  const forms = main.querySelectorAll("form[data-instant]:not([method=post])");
  if (!forms.length) return;
  isEditingSearch = false;
  outdatePreview();
  await load(location.href);
  if (!isEditingSearch) for (const form of forms) form.reset();
});

// The page is left only once a change has been made, so no error or ended login loses what was typed.
async function send(form) {
  if (isSending) return; // a double click would run a job twice
  isSending = true;
  latestRequest += 1;
  main.setAttribute("aria-busy", "true");
  say(refusal, "");
  markStale("");
  const { next, page, trouble, isUnanswered } = await ask(form.action, { method: "POST", body: fieldsOf(form) });
  if (next) {
    location.assign(next);
    return;
  }
  stopSending();
  if (isUnanswered) {
    say(refusal, `${trouble} Your change may have been made all the same; look before you try again.`);
  } else if (trouble) {
    say(refusal, trouble);
  } else {
    show(page);
    main.querySelector("[aria-invalid=true], [data-fault]")?.focus();
  }
}

function stopSending() {
  isSending = false;
  main.removeAttribute("aria-busy");
}

main.addEventListener("submit", (event) => {
  const form = event.target;
  clearTimeout(typingTimer);
  if (form.method === "post") {
    event.preventDefault();
    send(form);
  } else if (form.matches("[data-instant]")) {
    event.preventDefault();
    isEditingSearch = false;
    preview(form);
  }
});
addEventListener("pageshow", stopSending);
refusal.addEventListener("click", () => getSelection().isCollapsed && say(refusal, ""));

// Charts. Tab stops once in each, and the arrow keys go through its marks from left to right.

main.addEventListener("keydown", (event) => {
  const chart = event.target.closest("[data-marks]");
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!chart || !step || event.altKey || event.metaKey) return;
  const left = (mark) => mark.getBoundingClientRect().left;
  const marks = [...chart.querySelectorAll("a[href]")].sort((one, other) => left(one) - left(other));
  marks[marks.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});

// The notice of a change is for this visit, and not for a reload or a copied link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  for (const name of ["done", "count", "left"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
// On a slow link, a field can be changed before this script has come.
for (const form of main.querySelectorAll("form[data-instant]")) {
  const asServed = form.cloneNode(true);
  asServed.reset();
  if (fieldsOf(form).toString() !== fieldsOf(asServed).toString()) previewSoon(form);
}
showLiveButton();
followOutput();
setTimeout(keepFresh, SHORTEST_WAIT);

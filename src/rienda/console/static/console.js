// Keeps the server's pages current, and posts their forms in place. They work without it too.

const CALM_MS = 600;
const POLL_MS = 3000;
const main = document.querySelector("main");
const draft = document.getElementById("draft");
const served = new WeakMap(); // Each live element's HTML, as the server last sent it.

function adopt(element) {
  served.set(element, element.outerHTML);
  return localise(element);
}

function localise(element) {
  const format = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  for (const time of element.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.textContent = date.toLocaleString([], { ...format, year });
    time.title = time.dateTime;
  }
  return element;
}

// A card that has just moved under the pointer must not take a click meant for another.
let calming;
function calm() {
  const mark = (on) => {
    for (const button of document.querySelectorAll("[data-decision] button")) {
      button.ariaDisabled = on ? "true" : null;
    }
  };
  mark(true);
  clearTimeout(calming);
  calming = setTimeout(() => mark(false), CALM_MS);
}

// What the person has typed, opened or focused survives a newer copy of the same element.
function carryOver(old, fresh) {
  const pairs = (selector) => {
    const now = fresh.querySelectorAll(selector);
    return [...old.querySelectorAll(selector)].map((was, i) => [was, now[i]]).filter((p) => p[1]);
  };
  for (const [was, now] of pairs("details")) now.open ||= was.open;
  for (const [was, now] of pairs("textarea, select")) now.value = was.value;
  for (const [was, now] of pairs(".primary, .error")) now.textContent = was.textContent;
  const focusable = pairs("a, button, summary, textarea, select");
  const focused = [[old, fresh], ...focusable].find(([was]) => was === document.activeElement);
  old.replaceWith(fresh);
  focused?.[1].focus({ preventScroll: true });
}

function update(region, source) {
  const known = new Map([...region.children].map((child) => [child.id, child]));
  const wanted = [...source.children];
  const ids = new Set(wanted.map((child) => child.id));
  for (const [id, child] of known) if (!ids.has(id)) child.remove();
  let previous = null;
  for (const fresh of wanted) {
    const old = known.get(fresh.id);
    const same = old && served.get(old) === fresh.outerHTML;
    if (!old) previous ? previous.after(adopt(fresh)) : region.prepend(adopt(fresh));
    else if (!same) carryOver(old, adopt(fresh));
    previous = same ? old : fresh;
  }
  Object.assign(region.dataset, source.dataset);
}

function layout() {
  const buttons = document.querySelectorAll("[data-decision] button");
  return new Map([...buttons].map((b) => [b, b.getBoundingClientRect().top + scrollY]));
}

// Whoever can see the end of a run keeps seeing it as the run grows.
function following(change) {
  const end = document.getElementById("next");
  const top = () => end.getBoundingClientRect().top;
  const inView = end && top() > 0 && top() < innerHeight;
  change();
  if (inView && top() > innerHeight - 120) scrollBy(0, top() - innerHeight + 120);
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const before = layout();
  for (const region of document.querySelectorAll("[data-live]")) {
    const source = page.getElementById(region.id);
    if (source) update(region, source);
  }
  document.title = page.title;
  if ([...layout()].some(([button, top]) => before.get(button) !== top)) calm();
  if (draft) retireDraft();
}

let fetching = null;
let stale = false;
function refresh() {
  stale = true;
  fetching ??= (async () => {
    while (stale) {
      stale = false;
      const began = performance.now();
      const response = await fetch(location.href).catch(() => null);
      if (response?.status === 401) return location.reload();
      const html = response?.ok && (await response.text().catch(() => null));
      document.getElementById("offline").hidden = Boolean(html);
      if (html) following(() => show(html));
      // A page that is slow to make is asked for less often.
      if (stale) await new Promise((go) => setTimeout(go, 2 * (performance.now() - began)));
    }
    fetching = null;
  })();
  return fetching;
}

// Streamed text stands below the story until the story has the stored reply.
let drafting = null;
function retireDraft() {
  const { seq, status } = document.getElementById("next").dataset;
  const stored = drafting?.run === draft.dataset.run ? Number(seq) > drafting.seq : drafting?.over;
  if (stored || status !== "running") draft.hidden = true;
}

function stream(url) {
  const source = new EventSource(url);
  const write = (append) => (event) => {
    const piece = JSON.parse(event.data);
    const continued = append && drafting?.run === piece.run && drafting.seq === piece.seq;
    drafting = piece;
    following(() => {
      continued ? draft.append(piece.text) : draft.replaceChildren(piece.text);
      draft.hidden = false;
    });
  };
  source.addEventListener("open", () => (drafting = null));
  source.addEventListener("error", refresh);
  source.addEventListener("TextDelta", write(true));
  source.addEventListener("Progress", write(false));
  source.addEventListener("grown", () => {
    if (drafting) drafting.over = true;
    refresh();
  });
  return source;
}

// A hidden tab holds no stream, since a browser has only six connections to one server.
let source = null;
function keepCurrent() {
  if (document.hidden || source?.readyState === EventSource.CLOSED) {
    source?.close();
    source = null;
  }
  if (document.hidden) return;
  if (main.dataset.stream) source ??= stream(main.dataset.stream);
  else if ("poll" in main.dataset) refresh();
}

let fading;
function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (element.textContent = ""), 4000);
}

async function post(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  for (const box of form.querySelectorAll(".edit textarea")) {
    if (box.value === box.defaultValue) body.delete(box.name); // It may be too large to send back.
  }
  const response = await fetch(form.getAttribute("action"), {
    method: "POST",
    headers: { accept: "application/json" },
    body,
  }).catch(() => null);
  if (response?.status === 401) return location.reload();
  if (!response?.ok) {
    const problem = await response?.json().catch(() => null);
    const text = problem?.detail ?? "the server gave no answer: check the run before you try again";
    const sentence = text[0].toUpperCase() + text.slice(1);
    form.querySelector(".error").textContent = sentence;
    if (response?.status === 409) toast(sentence); // Its card is about to go.
  } else if (form.id === "signin") {
    location.pathname.endsWith("/signin") ? location.replace(response.url) : location.reload();
  } else if (form.getAttribute("action").endsWith("/runs")) {
    location.assign(response.url);
  } else {
    const card = form.closest(".card");
    const next = card?.nextElementSibling?.id;
    form.reset();
    toast(button?.dataset.done ?? form.dataset.done ?? "");
    await refresh();
    if (card) document.getElementById(next)?.closest(".card")?.focus({ preventScroll: true });
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  if ("plain" in form.dataset) {
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
    return;
  }
  event.preventDefault();
  if (form.ariaBusy || button?.ariaDisabled) return;
  form.ariaBusy = "true";
  form.querySelector(".error").textContent = "";
  await post(form, button).finally(() => (form.ariaBusy = null));
});

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  const boxes = target.closest(".edit")?.querySelectorAll("textarea");
  if (!boxes) return;
  const edited = [...boxes].some((box) => box.value !== box.defaultValue);
  target.form.querySelector(".primary").textContent = edited ? "Approve as edited" : "Approve";
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (key === "Enter" && modified && target.matches("[data-send]")) target.form.requestSubmit();
  if (modified || target.matches("textarea, input, select") || (key !== "j" && key !== "k")) return;
  const cards = [...document.querySelectorAll(".card")];
  cards[cards.indexOf(target.closest(".card")) + (key === "j" ? 1 : -1)]?.focus();
});

// The token of a sign-in link is in its fragment, which no server, proxy or log ever sees.
function signInFromLink() {
  const form = document.getElementById("signin");
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!form || !token) return;
  history.replaceState(null, "", location.pathname);
  form.elements.token.value = token;
  form.requestSubmit();
}

for (const element of document.querySelectorAll("[data-live] > *")) adopt(element);
[...document.querySelectorAll(".earlier")].at(-1)?.scrollIntoView({ block: "center" });
calm();
signInFromLink();
addEventListener("hashchange", signInFromLink);
document.addEventListener("visibilitychange", keepCurrent);
setInterval(keepCurrent, POLL_MS);
if (main.dataset.stream) keepCurrent();

// What every page has: keys, and parts that refresh themselves. The pages work without it.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

export function isTyping(event) {
  const inField = event.target.matches("select, textarea, input:not([type=range], [type=checkbox])");
  return inField || event.ctrlKey || event.metaKey || event.altKey;
}

document.addEventListener("keydown", (event) => {
  if (isTyping(event)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const rows = all("a.row");
  const at = rows.indexOf(document.activeElement);
  const step = { j: 1, k: -1, ...(at >= 0 && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  const target = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (step && rows.length) rows[Math.min(Math.max(at + step, 0), rows.length - 1)].focus();
  else if (target?.matches("input:not([type=checkbox])")) target.focus();
  else if (target) target.click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  if (!event.target.closest("a, button") && getSelection().isCollapsed) {
    event.target.closest("tr")?.querySelector("a.row")?.click();
  }
});

// A choice made with the pointer applies at once. With the keyboard each arrow is a change, so it waits.
let byPointer = false;
document.addEventListener("pointerdown", () => (byPointer = true));
document.addEventListener("keydown", () => (byPointer = false));
document.addEventListener("change", (event) => {
  if (byPointer && event.target.matches("[data-instant] select")) event.target.form.requestSubmit();
});

document.addEventListener("submit", (event) => event.target.setAttribute("aria-busy", "true"));
addEventListener("pageshow", () => all("[aria-busy]").forEach((form) => form.removeAttribute("aria-busy")));

// The way back from a case leads to the list as it was left, and to the same row.
if (document.getElementById("list")) {
  sessionStorage.list = location.pathname + location.search;
  all("a.row").find((row) => row.pathname === sessionStorage.case)?.focus();
  delete sessionStorage.case;
} else if (document.getElementById("back")) {
  sessionStorage.case = location.pathname;
}
const leadBack = () => document.getElementById("back")?.setAttribute("href", sessionStorage.list ?? "/");
leadBack();

async function fetchPage(url) {
  const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) });
  // The session has ended, and patients' names should not stay on the screen.
  if (response.redirected) location.reload();
  if (!response.ok || response.redirected) throw new Error(`status ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

const shown = new Map(all("[data-refresh]").map((part) => [part.id, part.innerHTML]));
const identity = (element) => element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;

function update(part, fresh) {
  if (part.dataset.version !== fresh.dataset.version) return location.reload();
  // Rows must not move under a pointer that is about to click, or under selected text.
  const inUse = part.querySelector("[aria-busy]") || Date.now() - pointedAt < 1500 || !getSelection().isCollapsed;
  if (shown.get(part.id) === fresh.innerHTML || inUse) return;
  shown.set(part.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) && identity(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  if (focused) all("a, button", part).find((element) => identity(element) === focused)?.focus({ preventScroll: true });
  leadBack();
}

let pointedAt = 0;
document.addEventListener("pointermove", () => (pointedAt = Date.now()));

async function refresh() {
  if (document.hidden) return;
  try {
    const fresh = await fetchPage(location.href);
    for (const part of all("[data-refresh]")) update(part, fresh.getElementById(part.id));
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
}

if (shown.size) {
  const pause = 1000 * document.querySelector("[data-refresh]").dataset.refresh;
  const again = () => setTimeout(() => refresh().then(again), pause);
  again();
  document.addEventListener("visibilitychange", refresh);
}

for (const part of all("[data-load]")) {
  // If it fails, the link that is there leads to the reason.
  fetchPage(part.dataset.load).then((page) => part.replaceWith(page.getElementById(part.id)), () => {});
}

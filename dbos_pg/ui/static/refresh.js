// Keeps <main> current by changing only what differs, so that scroll, focus and open parts stay.

const INTERVAL_MS = 3000;
const TIMEOUT_MS = 30000;
// A slow page asks less often, so that it keeps the database busy a tenth of the time at most.
const REST_FACTOR = 9;
const PAUSED = "dbos_pg paused";

export function refreshInPlace(toggle, localize) {
  const stale = document.getElementById("stale");
  const isPaused = () => sessionStorage.getItem(PAUSED) !== null;
  const label = () => (toggle.textContent = isPaused() ? "Resume updates" : "Pause updates");
  toggle.addEventListener("click", () => {
    if (isPaused()) sessionStorage.removeItem(PAUSED);
    else sessionStorage.setItem(PAUSED, "");
    label();
  });
  toggle.hidden = false;
  label();

  // A button must not change between the press and the release.
  let isPressed = false;
  for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
    document.addEventListener(name, () => (isPressed = name === "pointerdown"));
  }
  const isInUse = () => isPaused() || isPressed || !getSelection().isCollapsed;

  let drawnAt = new Date();
  async function refresh() {
    const began = performance.now();
    if (!document.hidden && !isInUse()) {
      try {
        const main = await fetchMain();
        localize(main);
        if (!isInUse()) {
          morphChildren(document.querySelector("main"), main);
          drawnAt = new Date();
        }
        stale.hidden = true;
      } catch (error) {
        stale.textContent = `This is the state at ${drawnAt.toLocaleTimeString()}: ${error.message}`;
        stale.hidden = false;
      }
    }
    setTimeout(refresh, Math.max(INTERVAL_MS, REST_FACTOR * Math.min(performance.now() - began, 5000)));
  }
  setTimeout(refresh, INTERVAL_MS);
}

async function fetchMain() {
  // Without any user name and password of the address, with which fetch would refuse it.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || response.redirected || !page.getElementById("stale")) {
    throw new Error(page.querySelector(".headline")?.textContent ?? "the page cannot be fetched.");
  }
  return page.querySelector("main");
}

function isEdited(field) {
  if (field.type === "checkbox" || field.type === "radio") return field.checked !== field.defaultChecked;
  if (field.type !== "select-one") return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max([...field.options].findLastIndex((each) => each.defaultSelected), 0);
}

// A form that is being filled in stays whole, with its note of the state that it was begun on.
function isHeld(node) {
  if (!(node instanceof Element)) return false;
  if (node.matches("[data-stays], .actions details[open]")) return true;
  if (node.matches("input, textarea, select")) return isEdited(node);
  return node.matches("form") && [...node.querySelectorAll("input, textarea, select")].some(isEdited);
}

function holdsAny(node) {
  return isHeld(node) || (node instanceof Element && [...node.querySelectorAll("input, textarea, select, details")].some(isHeld));
}

// A form's own `id` and `action` are hidden by fields of those names. With its action in the key,
// one button never turns into another while it has the focus.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, ...["id", "name", "action"].map((name) => node.getAttribute(name))].join(" ");
}

function morphChildren(parent, wanted) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    const key = keyOf(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const pairs = [...wanted.childNodes].map((fresh) => [spare.get(keyOf(fresh))?.shift(), fresh]);
  const kept = new Set();
  for (const gone of [...spare.values()].flat()) {
    if (holdsAny(gone)) kept.add(gone);
    else gone.remove();
  }

  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    // Moving an element takes the focus from it, so text gives way.
    while (kept.has(next) || (old instanceof Element && next instanceof Text)) {
      const passed = next;
      next = next.nextSibling;
      if (passed instanceof Text) passed.remove();
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
    if (old) morph(old, fresh);
  }
}

function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!isHeld(old)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    morphChildren(old, fresh);
  }
}

// What a page gains with script. Everything else works without it.

import { refreshInPlace } from "./refresh.js";

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

function localize(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const local = clock.format(new Date(time.dateTime));
    if ("relative" in time.dataset) time.title = `${local}\n${time.title}`;
    else time.textContent = local;
  }
  for (const field of root.querySelectorAll("input[type=hidden][name=tz]")) {
    field.value = clock.resolvedOptions().timeZone;
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.selects) return;
  for (const box of target.form.elements) {
    if (box.type === "checkbox" && box.name === target.dataset.selects) box.checked = target.checked;
  }
});

document.addEventListener("keydown", (event) => {
  const menu = event.target.closest(".actions details[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("header [type=search]").focus();
  }
});

localize(document);
const toggle = document.getElementById("live");
if (toggle) refreshInPlace(toggle, localize);

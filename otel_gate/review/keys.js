// Keyboard shortcuts. Every page also works without them, through its links and forms.
const items = [...document.querySelectorAll("[data-item]")];
let current = document.querySelector(".current");

function select(item) {
  current?.classList.remove("current");
  (current = item).classList.add("current");
}

function go(item) {
  if (!item) return;
  select(item);
  item.focus({ preventScroll: true });
  item.scrollIntoView({ block: item.offsetHeight > innerHeight * 0.7 ? "start" : "center" });
}

const moves = {
  j: () => go(items[items.indexOf(current) + 1]),
  k: () => go(items[items.indexOf(current) - 1]),
  o: () => {
    const folds = [...(current?.querySelectorAll(".said details") ?? [])];
    const open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
  },
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select")) {
    // Enter in a note must not choose between pass and fail.
    if (event.key === "Escape" || (event.key === "Enter" && event.target.name === "note")) {
      event.preventDefault();
      event.target.blur();
      event.target.closest("[data-item]")?.focus({ preventScroll: true });
    }
    return;
  }
  const selector = `[data-key="${CSS.escape(event.key)}"]`;
  const control = current?.querySelector(selector) ?? document.querySelector(`${selector}:not([data-item] *)`);
  if (moves[event.key]) moves[event.key]();
  else if (!control) return;
  else if (control.matches("input")) control.focus();
  else if (!event.repeat) control.click(); // a key that is held down must not label step after step
  event.preventDefault();
});

for (const item of items) item.addEventListener("focusin", () => select(item));
if (current && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") {
  current.focus({ preventScroll: true });
  if (current.getBoundingClientRect().bottom > innerHeight - 80) go(current);
}

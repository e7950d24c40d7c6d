// Keyboard shortcuts, and care for what was typed. Every page also works without this, through its links and forms.
const items = [...document.querySelectorAll("[data-item]")];
const notes = [...document.querySelectorAll("input[name=note]")];
let current = document.querySelector(".current");
let isSending = false;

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

function isOnScreen(item) {
  const { top, bottom, height } = item.getBoundingClientRect();
  const covered = document.querySelector(".toolbar")?.getBoundingClientRect().bottom ?? 0;
  return Math.min(bottom, innerHeight) - Math.max(top, covered) >= Math.min(height / 2, 60);
}

// After scrolling by hand, a move starts from what is in view.
function move(by) {
  go(current && isOnScreen(current) ? items[items.indexOf(current) + by] : (items.find(isOnScreen) ?? items[0]));
}

function unfold() {
  const folds = [...current.querySelectorAll(".said details")];
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
}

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
  const own = current?.querySelector(selector);
  const control = own ?? document.querySelector(`${selector}:not([data-item] *)`);
  const unfolds = current && event.key === "o";
  if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (!control && !unfolds) return;
  else if ((own || unfolds) && !isOnScreen(current)) go(current); // show it, and leave it as it is
  else if (unfolds) unfold();
  else if (control.matches("input")) control.focus();
  else if (!event.repeat) control.click(); // a key that is held down must not label step after step
  event.preventDefault();
});

// The second half of a double click may land on the next page, where another step has the same button.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

// A note is kept in this tab until a mark has stored it.
const draftOf = (step) => `note ${step}`;
const isUnsaved = (note) => note.value.trim() !== note.dataset.saved && note.value.trim() !== "";

function keep(note) {
  const name = draftOf(note.form.elements.step.value);
  note.form.querySelector(".unsaved").hidden = !isUnsaved(note);
  if (isUnsaved(note)) sessionStorage.setItem(name, note.value);
  else sessionStorage.removeItem(name);
}

document.addEventListener("submit", (event) => {
  const stay = event.target.elements.stay;
  if (!stay) return;
  if (isSending) return event.preventDefault();
  isSending = true;
  stay.value = notes.some((note) => note.form !== event.target && isUnsaved(note)) ? "1" : "";
});
addEventListener("pageshow", () => (isSending = false));
addEventListener("beforeunload", (event) => !isSending && notes.some(isUnsaved) && event.preventDefault());

for (const item of items) item.addEventListener("focusin", () => select(item));
if (current && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") {
  current.focus({ preventScroll: true });
  const { top, bottom } = current.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight - 80) go(current);
}

const saved = document.querySelector(".toast")?.dataset;
if (saved && sessionStorage.getItem(draftOf(saved.step))?.trim() === saved.note) {
  sessionStorage.removeItem(draftOf(saved.step));
}
// An undo takes back the mark, and not the words that went with it.
document.querySelector(".toast")?.addEventListener("submit", () => {
  if (saved.note) sessionStorage.setItem(draftOf(saved.step), saved.note);
});
for (const note of notes) {
  note.value = sessionStorage.getItem(draftOf(note.form.elements.step.value)) ?? note.value;
  note.addEventListener("input", () => keep(note));
  keep(note);
}

// Search, and the release filter. Both live in the address, so a view can be linked to.
const search = document.getElementById("search");
const release = document.getElementById("release");
const statusLine = document.getElementById("status");
const grid = document.querySelector(".grid");
const columns = [...grid.querySelectorAll(".axis button")];
const restingStatus = statusLine.textContent;

// Sizes, addresses and type names vary between reports of one error, so compare words.
const wordsOf = (text) => text.toLowerCase().match(/[\p{L}_][\p{L}\p{N}_]*/gu) ?? [];
const SHARE_OF_WORDS = 0.75;

const rows = [...grid.querySelectorAll("article")].map((element) => ({
  element,
  marks: element.querySelector(".marks").children,
  text: [element.textContent, element.dataset.words, element.dataset.errors].join(" ").toLowerCase(),
  errors: element.dataset.errors.split("\n").filter(Boolean).flatMap((error) =>
    // The innermost error alone is a match too, with or without its type.
    [error, error.split(" … ").at(-1).replace(/^[\w.]+: /, "")]
      .map((part) => ({ error, words: [...new Set(wordsOf(part))] }))
      .filter(({ words }, place) => words.length > (place ? 2 : 0))),
}));

// A pasted traceback holds most of an error's words; typed keywords are all found in the row.
function match(row, typed, pasted) {
  let best = { score: typed.every((word) => row.text.includes(word)) ? SHARE_OF_WORDS : 0 };
  for (const { error, words } of row.errors) {
    const score = words.filter((word) => pasted.has(word)).length / words.length;
    if (score >= SHARE_OF_WORDS && score >= best.score) best = { score, error };
  }
  return best;
}

function update() {
  const query = search.value.trim();
  const typed = query.toLowerCase().split(/\s+/);
  const pasted = new Set(wordsOf(query));
  const column = columns.findIndex((button) => button.dataset.release === release.value);
  let shown = 0, unknown = 0;
  for (const row of rows) {
    const { score, error } = query ? match(row, typed, pasted) : { score: 1 };
    const verdict = row.marks[column]?.classList;
    const visible = score > 0 && (!verdict || verdict.contains("reproduced"));
    if (score > 0 && verdict && !visible && !verdict.contains("passed")) unknown += 1;
    shown += visible;
    row.element.hidden = !visible;
    row.element.style.order = Math.round(100 * (1 - score));
    const matched = row.element.querySelector(".matched");
    matched.hidden = !error;
    matched.textContent = error ?? "";
  }

  for (const mark of grid.querySelectorAll(".chosen")) mark.classList.remove("chosen");
  for (const marks of [columns, ...rows.map((row) => row.marks)]) marks[column]?.classList.add("chosen");
  const what = [query && "match", release.value && `fail in ${release.value}`].filter(Boolean);
  statusLine.textContent = what.length
    ? `${shown} of ${rows.length} repros ${what.join(" and ")}.` +
      (unknown ? ` For ${unknown} more, that release gave no evidence or was not run.` : "")
    : restingStatus;
  document.getElementById("nothing").hidden = shown > 0;
}

function change() {
  update();
  const state = [["q", search.value.trim().slice(-2000)], ["release", release.value]];
  const hash = new URLSearchParams(state.filter(([, value]) => value)).toString();
  history.replaceState(null, "", hash ? `#${hash}` : location.pathname);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  search.value = state.get("q") ?? "";
  release.value = columns.some((c) => c.dataset.release === state.get("release")) ? state.get("release") : "";
  update();
}

search.addEventListener("input", change);
release.addEventListener("change", change);
for (const button of columns) {
  button.addEventListener("click", () => {
    release.value = release.value === button.dataset.release ? "" : button.dataset.release;
    change();
  });
}
addEventListener("hashchange", restore);
restore();

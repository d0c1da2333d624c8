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

// A crash is stored as its signal, which is not what a shell prints.
const SIGNALS = {
  SIGSEGV: /seg(mentation)?[ -]?(fault|violation)|(signal|code|status):? (-?11|139)\b/i,
  SIGABRT: /\babort(ed)?\b|(signal|code|status):? (-6|134)\b|signal 6\b/i,
  SIGFPE: /floating[ -]point exception/i,
  SIGBUS: /bus error/i,
  SIGILL: /illegal (hardware )?instruction/i,
  SIGKILL: /\bkilled\b/i,
};
const phraseOf = (words) => ` ${words.join(" ")} `;
const EXACT = 3, EXACT_OTHER = 2; // a similar row scores 1 at most

// The innermost error alone is a match too, with or without its type. A clipped word is none.
const errorsOf = (lines, other) => lines.split("\n").filter(Boolean).flatMap((error) =>
  [error, error.split(" … ").at(-1).replace(/^[\w.]+: /, "")]
    .map((part) => wordsOf(part.replace(/\S+…$/, "")))
    .filter((words, place) => words.length > (place ? 2 : 0))
    .map((words) => ({ error, other, phrase: phraseOf(words), words: [...new Set(words)] })));

const rows = [...grid.querySelectorAll("article")].map((element) => ({
  element,
  marks: element.querySelector(".marks").children,
  text: [element.textContent, element.dataset.words, element.dataset.errors].join(" ").toLowerCase().replace(/\s+/g, " "),
  errors: [...errorsOf(element.dataset.errors, false), ...errorsOf(element.dataset.others, true)],
}));

function parse(text) {
  const words = wordsOf(text), typed = text.toLowerCase().split(/\s+/);
  const signals = Object.keys(SIGNALS).filter((name) => SIGNALS[name].test(text) || words.includes(name.toLowerCase()));
  return { typed, signals, phrase: phraseOf(words), pasted: new Set(words) };
}

// Exact is a whole error within a pasted traceback, or the typed phrase within an error or the row.
// Similar is most of an error's words, or all the typed words, in any order.
function match(row, { typed, signals, phrase, pasted }) {
  let best = { score: typed.every((word) => row.text.includes(word)) ? SHARE_OF_WORDS : 0 };
  for (const { error, other, words, phrase: own } of row.errors) {
    const exact = signals.includes(error) || own.includes(phrase) || (words.length > 2 && phrase.includes(own));
    const share = words.filter((word) => pasted.has(word)).length / words.length;
    const score = exact ? (other ? EXACT_OTHER : EXACT) : other ? 0 : share;
    if (score >= SHARE_OF_WORDS && (score > best.score || !best.error)) best = { score, error };
  }
  return best.score < EXACT && row.text.includes(typed.join(" ")) ? { score: EXACT } : best;
}

function update() {
  const query = search.value.trim(), parsed = parse(query);
  const column = columns.findIndex((button) => button.dataset.release === release.value);
  let shown = 0, similar = 0, otherwise = 0, unknown = 0, found = false;
  for (const row of rows) {
    const { score, error } = query ? match(row, parsed) : { score: EXACT };
    const verdict = row.marks[column]?.classList;
    const visible = score > 0 && (!verdict || verdict.contains("reproduced"));
    if (score > 0 && verdict?.contains("other_failure")) otherwise += 1;
    else if (score > 0 && !visible && !verdict.contains("passed")) unknown += 1;
    if (visible && score < EXACT_OTHER) similar += 1;
    else shown += visible;
    found ||= score === EXACT;
    row.element.hidden = !visible;
    row.element.style.order = Math.round(100 * (EXACT - score)) + (error ? 0 : 1);
    const matched = row.element.querySelector(".matched");
    matched.hidden = !error && score === EXACT;
    matched.firstChild.textContent = { [EXACT]: "", [EXACT_OTHER]: "Another failure of this script" }[score] ?? "Similar";
    matched.lastChild.textContent = error ?? "";
  }

  for (const mark of grid.querySelectorAll(".chosen")) mark.classList.remove("chosen");
  for (const marks of [columns, ...rows.map((row) => row.marks)]) marks[column]?.classList.add("chosen");
  const what = [query && "match", release.value && `fail in ${release.value}`].filter(Boolean);
  statusLine.textContent = what.length
    ? `${shown} of ${rows.length} repros ${what.join(" and ")}.` +
      (similar ? ` ${similar} ${shown ? "more " : ""}${similar > 1 ? "are" : "is"} similar.` : "") +
      (otherwise ? ` ${otherwise} more ${otherwise > 1 ? "fail" : "fails"} there in another way.` : "") +
      (unknown ? ` For ${unknown} more, that release gave no evidence or was not run.` : "")
    : restingStatus;
  document.getElementById("nothing").hidden = found;
  for (const link of document.querySelectorAll(".lanes a")) link.href = link.getAttribute("href").split("#")[0] + address();
}

function address() {
  const state = [["q", search.value.trim().slice(-2000)], ["release", release.value]];
  const hash = new URLSearchParams(state.filter(([, value]) => value)).toString();
  return hash && `#${hash}`;
}

function change() {
  update();
  history.replaceState(null, "", address() || location.pathname);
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

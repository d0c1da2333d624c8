// The search, a release and an upgrade. All live in the address, so a view can be linked to.
const search = document.getElementById("search");
const release = document.getElementById("release");
const upgrade = document.getElementById("upgrade");
const statusLine = document.getElementById("status");
const grid = document.querySelector(".grid");
const columns = [...grid.querySelectorAll(".axis button")];
const restingStatus = statusLine.textContent;
const isEmulated = Boolean(document.getElementById("emulation"));
const rows = [...grid.querySelectorAll("article")].map((element) => ({
  element, marks: element.querySelector(".marks").children, ...searchable(element),
}));

const EFFECTS = { appears: "Appears", fixed: "Fixed", stays: "Stays", unknown: "Cannot tell" };
const columnOf = (version) => columns.findIndex((button) => button.dataset.release === version);
const has = (mark, name) => mark.classList.contains(name);

// This follows the rules of effect_of in lane.py.
function effectOf(before, after) {
  if (has(after, "reproduced")) return has(before, "reproduced") ? "stays" : has(before, "free") ? "appears" : "unknown";
  if (has(before, "reproduced")) return has(after, "free") ? "fixed" : "unknown";
}

// What the choices make of a row. `query` is null if nothing was typed.
function viewOf(row, query, from, to) {
  const { score, error } = query ? match(row, query) : { score: EXACT };
  const mark = row.marks[from], effect = to < 0 ? undefined : effectOf(mark, row.marks[to]);
  const chosen = to < 0 ? !mark || has(mark, "reproduced") : Boolean(effect);
  const rank = query ? closeness(row, query, error) : 0;
  return { element: row.element, score, error, mark, effect, rank, visible: score > 0 && chosen };
}

function show({ element, score, error, effect, visible }) {
  element.hidden = !visible;
  const matched = element.querySelector(".matched"), label = element.querySelector(".effect");
  matched.hidden = !error && score === EXACT;
  matched.firstChild.textContent = { [EXACT]: "", [EXACT_OTHER]: "Another failure of this script" }[score] ?? "Similar";
  matched.lastChild.textContent = error ?? "";
  label.hidden = !effect;
  label.className = `effect ${effect ?? ""}`;
  label.textContent = EFFECTS[effect] ?? "";
}

function aboutUpgrade(views) {
  const [appears, fixed, stays, unknown] = Object.keys(EFFECTS).map((effect) =>
    views.filter((view) => view.visible && view.effect === effect).length);
  return `Upgrading torch from ${release.value} to ${upgrade.value} brings ${appears || "no"} known ` +
    `problem${appears > 1 ? "s" : ""}, fixes ${fixed || "none"} and leaves ${stays || "none"}.` +
    (unknown ? ` For ${unknown} more, one of the two gave no evidence.` : "");
}

function aboutSearch(views, query) {
  const what = [query && "match", release.value && `fail in ${release.value}`].filter(Boolean);
  if (!what.length) return restingStatus;
  const visible = views.filter((view) => view.visible), hidden = views.filter((view) => view.score && !view.visible);
  const similar = visible.filter((view) => view.score < EXACT_OTHER).length, shown = visible.length - similar;
  const otherwise = hidden.filter(({ mark }) => has(mark, "other_failure")).length;
  const unknown = hidden.filter(({ mark }) => has(mark, "cannot_run") || has(mark, "not_run")).length;
  return `${shown} of ${rows.length} repros ${what.join(" and ")}.` +
    (similar ? ` ${similar} ${shown ? "more " : ""}${similar > 1 ? "are" : "is"} similar.` : "") +
    (otherwise ? ` ${otherwise} more ${otherwise > 1 ? "fail" : "fails"} there in another way.` : "") +
    (unknown ? ` For ${unknown} more, that release gave no evidence or was not run.` : "");
}

function update() {
  const from = columnOf(release.value);
  for (const option of upgrade.options) option.disabled = Boolean(option.value) && columnOf(option.value) <= from;
  if (columnOf(upgrade.value) <= from) upgrade.value = "";
  const to = from < 0 ? -1 : columnOf(upgrade.value);
  const query = search.value.trim() ? parse(search.value.trim()) : null;

  const place = (view) => Object.keys(EFFECTS).indexOf(view.effect);
  const views = rows.map((row) => viewOf(row, query, from, to));
  views.sort((a, b) => place(a) - place(b) || b.score - a.score || b.rank - a.rank).forEach(show);
  grid.append(...views.map((view) => view.element)); // so the keyboard meets them in this order too

  for (const mark of grid.querySelectorAll(".chosen")) mark.classList.remove("chosen");
  for (const marks of [columns, ...rows.map((row) => row.marks)]) {
    for (const column of [from, to]) marks[column]?.classList.add("chosen");
  }
  statusLine.textContent = to < 0 ? aboutSearch(views, query) : aboutUpgrade(views);
  if (isEmulated && from >= 0) statusLine.textContent = `As run on an emulated GPU, ${statusLine.textContent.replace(/^U/, "u")}`;
  if (upgrade.value && from < 0) statusLine.textContent = `Choose your release, to compare it with ${upgrade.value}.`;
  const untried = [from, to].find((column) => column >= 0 && rows.every((row) => has(row.marks[column], "not_run")));
  if (untried !== undefined) statusLine.textContent = `Nothing has been run on ${columns[untried].dataset.release} with this device.`;
  statusLine.classList.toggle("answer", statusLine.textContent !== restingStatus);
  const isName = window.showNames?.(search.value.trim(), release.value, upgrade.value);
  document.getElementById("nothing").hidden = isName || views.some((view) => view.score === EXACT);
  for (const link of document.querySelectorAll(".lanes a")) link.href = link.getAttribute("href").split("#")[0] + address();
}

function address() {
  const state = [["q", search.value.trim().slice(-2000)], ["release", release.value], ["upgrade", upgrade.value]];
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
  for (const select of [release, upgrade]) select.value = columnOf(state.get(select.id)) < 0 ? "" : state.get(select.id);
  update();
}

search.addEventListener("input", change);
release.addEventListener("change", change);
upgrade.addEventListener("change", change);
for (const button of columns) {
  button.addEventListener("click", () => {
    release.value = release.value === button.dataset.release ? "" : button.dataset.release;
    change();
  });
}
addEventListener("hashchange", restore);
restore();

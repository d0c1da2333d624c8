// When a public name or keyword came and went, and what an upgrade removes. catalogue.py writes
// the data, which is large, so it is loaded only once a view needs it.
const foundNames = document.getElementById("names");
const lostNames = document.getElementById("lost");
const NAME = /^[`'"]?([a-z_][\w.]*)(?:\( *(\w*) *(?:=[^,()]*)?\))?[`'"]?$/i;
const IN_A_PACKAGE = /^(torch|torchvision|functorch)\./;
const MOST_NAMES = 3;
let catalogue, isLoading = false;

function receiveNames(data) {
  catalogue = { ...data, names: new Map(Object.entries(data.names)) };
  update();
}

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children.filter(Boolean));
  return element;
}

// A name under a longer spelling of its class is listed under the shortest.
function entryOf(name) {
  for (let end = name.length; end > 0; end = name.lastIndexOf(".", end - 1)) {
    const entry = catalogue.names.get(name.slice(0, end));
    if (typeof entry === "string") return entryOf(entry + name.slice(end));
    if (entry) return end === name.length ? entry : undefined;
  }
}

const keywordsOf = ([, keywords = {}]) =>
  Object.entries(keywords).flatMap(([pattern, words]) => words.split(" ").map((word) => [word, catalogue.patterns[pattern]]));

function describe(name, keyword) {
  const entry = entryOf(name);
  if (!entry) return undefined;
  if (!keyword) return { name, pattern: catalogue.patterns[entry[0]], advice: entry[2] };
  const [, pattern] = keywordsOf(entry).find(([word]) => word === keyword) ?? [];
  return pattern && { name: `${name}(${keyword})`, pattern };
}

// The end of a name is enough. A plain word is more likely part of an error, unless torch itself has lost it.
function lookUp(typed, keyword) {
  if (IN_A_PACKAGE.test(typed)) return [describe(typed, keyword)].filter(Boolean);
  if (!keyword && /^[a-z]+$/.test(typed)) {
    return [describe(`torch.${typed}`)].filter((found) => found && /[ar]$/.test(found.pattern.statuses));
  }
  return [...catalogue.names]
    .filter(([name, entry]) => name.endsWith(`.${typed}`) && typeof entry !== "string")
    .map(([name]) => describe(name, keyword))
    .filter(Boolean)
    .sort((a, b) => a.name.length - b.name.length)
    .slice(0, MOST_NAMES);
}

function card({ name, pattern, advice }) {
  const facts = Object.entries(pattern.ranges).length > 1 ? Object.entries(pattern.ranges) : [];
  if (advice) facts.push(["torch says", advice]);
  const list = facts.length && make("dl", ...facts.flatMap(([label, text]) => [make("dt", label), make("dd", text)]));
  return make("div", make("p", make("code", name), ` ${pattern.story}`), list);
}

// What went with its module or class is not listed again.
function lostBetween(from, to) {
  const isLost = ({ statuses }) => statuses[from] === "p" && "ar".includes(statuses[to]);
  const isNameLost = (name) => Boolean(entryOf(name)) && isLost(catalogue.patterns[entryOf(name)[0]]);
  const since = ({ statuses }) => {
    const kept = statuses.lastIndexOf("p", to);
    return catalogue.releases[kept + statuses.slice(kept).search(/[ar]/)];
  };
  const lost = [];
  for (const [name, entry] of catalogue.names) {
    if (typeof entry === "string") continue;
    const own = catalogue.patterns[entry[0]];
    if (!isLost(own)) {
      for (const [word, pattern] of keywordsOf(entry)) {
        if (isLost(pattern)) lost.push({ name: `${name}(${word})`, since: since(pattern) });
      }
    } else if (!isNameLost(name.slice(0, name.lastIndexOf(".")))) {
      lost.push({ name, since: since(own), raises: own.statuses[to] === "r" });
    }
  }
  return lost;
}

function areaOf({ name }) {
  const parts = name.replace(/\(.*/, "").split(".");
  return parts.slice(0, parts.length > 2 ? 2 : 1).join(".");
}

function fillLost(from, to, text) {
  const lost = lostBetween(from, to).filter(({ name }) => name.toLowerCase().includes(text.toLowerCase()));
  const areas = [...Map.groupBy(lost, areaOf)].sort(([a], [b]) => (a < b ? -1 : 1));
  const count = `${lost.length || "no"} public name${lost.length === 1 ? " or keyword" : "s and keywords"}`;
  lostNames.querySelector("summary").textContent =
    `${catalogue.releases[to]} has lost ${count} of ${catalogue.releases[from]}${text && ", among those that match"}`;
  lostNames.querySelector("div").replaceChildren(...areas.map(([area, names]) => {
    const items = names.map(({ name, since, raises }) =>
      make("li", make("code", name), " ", make("span", raises ? `only raises, from ${since}` : since)));
    const group = make("details", make("summary", `${area} (${names.length})`), make("ul", ...items));
    group.open = lost.length <= 30;
    return group;
  }));
}

// It returns whether the text is a known name.
function showNames(text, before, after) {
  const [, typed, keyword] = NAME.exec(text) ?? [];
  if (!isLoading && (typed || (before && after))) {
    isLoading = true;
    document.body.append(Object.assign(document.createElement("script"), { src: "catalogue.js" }));
  }
  if (!catalogue) return false;
  const found = typed ? lookUp(typed, keyword) : [];
  foundNames.replaceChildren(...found.map(card));
  if (!found.length && IN_A_PACKAGE.test(typed)) {
    foundNames.append(make("div", make("p", make("code", text), " is not among the public names. ",
      make("code", "torch-repro known"), " also knows private and inherited ones.")));
  }
  const [from, to] = [before, after].map((release) => catalogue.releases.indexOf(release));
  lostNames.hidden = from < 0 || to < 0;
  if (!lostNames.hidden) fillLost(from, to, typed ?? text);
  return found.length > 0;
}

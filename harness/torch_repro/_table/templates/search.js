// Scores how well a row fits what was typed or pasted. `known` has its own rules, in matching.py,
// and a browser test checks that the two agree on every published error.
const EXACT = 3, EXACT_OTHER = 2; // a similar row scores 1 at most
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

// Sizes, addresses, folders and colours vary between reports of one error, so compare words.
const VARYING = /\x1b?\[[\d;]+m|https?:\/\/[^\s'"<>]+|<address>|\b0x[\da-f]+|(?<![\w.)\]<\/])\/\S*\//g;
const wordsOf = (text) => text.replace(VARYING, " ").toLowerCase().match(/[\p{L}_][\p{L}\p{N}_]*/gu) ?? [];
const phraseOf = (words) => ` ${words.join(" ")} `;
const shareOf = (words, pasted) => words.filter((word) => pasted.has(word)).length / (words.length || 1);

// The innermost error alone is a match too, with or without its type. A clipped word is none.
const errorsOf = (lines, other) => lines.split("\n").filter(Boolean).flatMap((error) =>
  [error, error.split(" … ").at(-1), error.split(" … ").at(-1).replace(/^[\w.]+: /, "")]
    .map((part) => wordsOf(part.replace(/\S+…( … .*)?$/, "")))
    .filter((words, place) => words.length > (place ? 2 : 0))
    .map((words) => ({ error, other, phrase: phraseOf(words), words: [...new Set(words)] })));

function searchable(element) {
  const { words, errors, others, lines } = element.dataset;
  return {
    title: phraseOf(wordsOf(element.querySelector("h2").textContent)),
    text: [element.textContent, words, errors, lines].join(" ").toLowerCase().replace(/\s+/g, " "),
    errors: [...errorsOf(errors, false), ...errorsOf(others, true)],
    details: lines.split("\n").map((text) => [...new Set(wordsOf(text))]),
  };
}

function parse(text) {
  const words = wordsOf(text), typed = text.toLowerCase().split(/\s+/);
  const signals = Object.keys(SIGNALS).filter((name) => SIGNALS[name].test(text) || words.includes(name.toLowerCase()));
  // An error of one word counts only as a signal, or as a line of its own.
  const named = [...signals, ...text.split("\n").map((line) => line.trim())];
  return { typed, named, phrase: phraseOf(words), pasted: new Set(words) };
}

// Exact is a whole error within a pasted traceback, or the typed phrase within an error or the row.
// Similar is most of an error's words, or all the typed words, in any order.
function match(row, { typed, named, phrase, pasted }) {
  let best = { score: typed.every((word) => row.text.includes(word)) ? SHARE_OF_WORDS : 0 };
  for (const { error, other, words, phrase: own } of row.errors) {
    const exact = named.includes(error) || own.includes(phrase) || (words.length > 1 && phrase.includes(own));
    const score = exact ? (other ? EXACT_OTHER : EXACT) : other ? 0 : shareOf(words, pasted);
    if (score >= SHARE_OF_WORDS && (score > best.score || !best.error)) best = { score, error };
  }
  return best.score < EXACT && row.text.includes(typed.join(" ")) ? { score: EXACT } : best;
}

// Orders rows that match equally: a title first, then the longest message that was pasted whole.
function closeness(row, { phrase, pasted }, error) {
  if (row.title === phrase) return Number.MAX_SAFE_INTEGER;
  const weights = row.details.map((words) => words.length * shareOf(words, pasted) ** 2);
  return error ? 1 + Math.max(...weights) : 0;
}

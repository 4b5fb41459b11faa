// Search by words. `explore/words.py` applies the same rules to the whole store.
//
// A text must hold every term. Whole words rank first, then words that begin with the term. Matches
// inside a word count only where there is no other, and a "quoted phrase" must match as a whole.

const [WHOLE, BEGINNING, INSIDE, NO_MATCH] = range(4);
const GAP = "[^\\p{Lu}\\p{Ll}\\p{N}]"; // Scripts without case may lack spaces, so each of their letters is a word.
const EXCERPT_LEAD = 40; // characters before a match that lies deep in a text

function termsOf(words = "") {
  const terms = [...words.matchAll(/"([^"]*)("?)|\S+/g)].map(([word, phrase, closed]) => [(phrase ?? word).trim(), Boolean(closed)]);
  return terms.filter(([text]) => text).map(([text, isExact]) => {
    const inside = text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
    const patterns = [`(?<=^|${GAP})${inside}(?=${GAP}|$)`, `(?<=^|${GAP})${inside}`, inside];
    return { isExact, patterns: patterns.map((it) => new RegExp(it, "iu")) };
  });
}

function rankOf(terms, text) {
  let worst = WHOLE;
  for (const { isExact, patterns } of terms) {
    const rank = patterns[INSIDE].test(text) ? patterns.findIndex((it) => it.test(text)) : NO_MATCH;
    if (rank === NO_MATCH || (isExact && rank !== WHOLE)) return NO_MATCH;
    worst = Math.max(worst, rank);
  }
  return worst;
}

/** The values that match, best first, and otherwise in their order. */
function bestMatches(values, rank) {
  const ranked = grouped(values, rank);
  const [whole, beginning, inside] = [WHOLE, BEGINNING, INSIDE].map((it) => ranked.get(it) ?? []);
  return whole.length + beginning.length > 0 ? [...whole, ...beginning] : inside;
}

function matching(values, words, textOf) {
  const terms = termsOf(words);
  return bestMatches(values, (it) => rankOf(terms, textOf(it)));
}

/** Mark the terms in a list's texts and cells. A long text starts near its first match. */
function withMarks(list, words) {
  const terms = termsOf(words);
  for (const node of terms.length > 0 ? list.querySelectorAll("span.text, .cell") : []) {
    const best = terms.flatMap(({ patterns }) => patterns.find((it) => it.test(node.textContent))?.source ?? []);
    if (node.children.length > 0 || best.length === 0) continue;
    const parts = node.textContent.split(new RegExp(`(${best.join("|")})`, "iu"));
    if (parts[0].length > 2 * EXCERPT_LEAD) parts[0] = `…${parts[0].slice(-EXCERPT_LEAD).replace(/^\S*\s/, "")}`;
    show(node, parts.map((it, at) => (at % 2 ? h("mark", it) : it)));
  }
  return list;
}

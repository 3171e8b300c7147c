// The translations that a person has picked from the alternatives. Each belongs to a target
// language and a source sentence, and to nothing else, so it outlasts every change of settings.

import { change, read } from "./state.js";

// A sentence may occur several times, so it has a list of picks, with null where there is none.
const picksFor = (picks, source) => (Object.hasOwn(picks, source) ? picks[source] : []);

/** The sentences, each with the wording `picked` for it, if any, and its `slot` in the list. */
export function withWordings(target, sentences) {
  const picks = read("wordings")[target] ?? {};
  const last = new Map(sentences.map((sentence) => [sentence.source, sentence]));
  const seen = new Map();
  return sentences.map((sentence) => {
    const list = picksFor(picks, sentence.source);
    let slot = seen.get(sentence.source) ?? 0;
    seen.set(sentence.source, slot + 1);
    // If an earlier occurrence was deleted, the last one's pick is now further down the list.
    const later = list.findIndex((text, at) => at >= slot && text);
    if (sentence === last.get(sentence.source) && later >= 0) slot = later;
    return { ...sentence, slot, picked: list[slot] ?? null };
  });
}

/** Keep a wording for one of those sentences, or forget its own if `text` is null. */
export function pickWording(target, { source, slot }, text) {
  change("wordings", (all) => {
    const list = [...picksFor(all[target] ?? {}, source)];
    list[slot] = text;
    return { ...all, [target]: { ...all[target], [source]: list } };
  });
}

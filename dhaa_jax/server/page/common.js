// What the page's parts share: helpers for the DOM, and the wording of doubts.
// Text from a user or from the server reaches the page only as `textContent`, never as HTML.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Show a message at the top of the window with one button, or hide it if `text` is null. */
export function showProblem(text, action = "Dismiss", onAction = () => showProblem(null)) {
  $("problem").hidden = !text;
  $("problem-text").textContent = text ?? "";
  Object.assign($("problem-action"), { textContent: action, onclick: onAction });
}

const REASONS = new Map([
  ["repaired", "A number, name, code or letter was lost and put back, perhaps wrongly."],
  ["number", "A number may be missing, changed or made up."],
  ["symbol", "A symbol, a unit or an abbreviation may be missing or changed."],
  ["lost letter", "A letter is missing, because the model cannot write it."],
  ["loop", "The translation began to repeat itself, so part of it may be missing."],
  ["length", "The translation is much longer or shorter than the original."],
  ["language", "The original does not seem to be in the language that it is translated from."],
  ["target language", "This is already in the language that you asked for, so it was copied."],
  ["negation", "A word such as “not” or “never” may have been lost, which reverses the meaning."],
  ["untranslated", "Some or all of this was left untranslated."],
  ["unknown word", "The translation has a word that the model may have made up."],
  ["low confidence", "The model is unsure of this translation."],
]);

/** The server's flags as sentences for a reader. */
export function reasons(flags) {
  const unknown = (flag) => `The server marked this translation for checking (${flag}).`;
  // Text in the target language is flagged as not in the source language too, which adds nothing.
  const told = flags.includes("target language") ? flags.filter((f) => f !== "language") : flags;
  return told.map((flag) => REASONS.get(flag) ?? unknown(flag)).join(" ");
}

/** A text after its `place` in a file: a cue's time, a key, or a line of the download. */
export const placed = (place, text) => (place ? `${place}: ${text}` : text);

/** A list item with a source, its translation, and why to check it. */
export function doubtRow({ source, text, flags, place }) {
  return element(
    "li",
    {},
    element("p", { dir: "auto" }, source),
    element("p", { dir: "auto" }, text),
    element("p", { className: "reasons" }, placed(place, reasons(flags))),
  );
}

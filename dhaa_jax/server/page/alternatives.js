// The dialog that offers other translations of one sentence.

import { $, element, reasons } from "./common.js";
import { chosenModel } from "./options.js";
import { postJson } from "./server.js";

const COUNT = 4;
const dialog = $("sentence");

let request; // the AbortController of the request for the sentence that is shown
let onSecondClick = null; // while the click that opened the dialog may yet become a double click

const hint = (text) => element("p", { className: "hint" }, text);

function describe({ source, flags, confidence, heads }) {
  $("sentence-source").textContent = source;
  $("sentence-reasons").textContent = reasons(flags);
  const used = heads && $("from").value !== "auto";
  $("sentence-facts").textContent =
    `The model's confidence in its first choice is ${Math.round(100 * confidence)}%.` +
    (used ? ` It used ${heads} of its ${chosenModel().heads} attention heads.` : "");
}

/**
 * Show a sentence with its translation and others, which are requested with `fields`.
 * `onChoice` gets the translation that the user picks, or null to forget an earlier pick.
 * `onDoubleClick` is called if the click that opened the dialog turns out to be the first of two.
 */
export async function showAlternatives(sentence, fields, onChoice, onDoubleClick) {
  const { picked } = sentence;
  const current = picked ?? sentence.text;
  const choose = (text) => () => {
    dialog.close();
    onChoice(text);
  };
  const option = (text) => {
    const button = element("button", { dir: "auto", lang: fields.target }, text);
    button.setAttribute("aria-current", text === current);
    button.addEventListener("click", choose(text));
    return button;
  };
  const note = hint("Looking for alternatives…");
  const known = [...new Set([sentence.text, current])];
  describe(sentence);
  $("alternatives").replaceChildren(...known.map(option), note);
  Object.assign($("sentence-forget"), { hidden: !picked, onclick: choose(null) });
  onSecondClick = onDoubleClick;
  dialog.showModal();

  request?.abort();
  request = new AbortController();
  const asked = { ...fields, q: sentence.source, speed: 1, sentences: false, alternatives: COUNT };
  const onWait = (reason) => (note.textContent = reason ?? "Looking for alternatives…");
  try {
    const answer = await postJson("translate", asked, { signal: request.signal, onWait });
    const found = [answer.translatedText, ...answer.alternatives];
    const others = found.filter((text) => !known.includes(text));
    note.replaceWith(...(others.length ? others.map(option) : [hint("There are no others.")]));
  } catch (error) {
    note.textContent = error.message;
  }
}

$("sentence-close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || request.abort());
dialog.addEventListener("mousedown", (event) => {
  if (event.detail > 1 && onSecondClick) {
    event.preventDefault();
    dialog.close();
    onSecondClick();
  }
  onSecondClick = null;
});
dialog.addEventListener("click", ({ target, clientX: x, clientY: y }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
});

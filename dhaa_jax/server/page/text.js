// The page's entry point: the text and its translation. A translation is dimmed from the moment
// that its source changes, and only the answer to the latest request replaces it.

import { $, counted, doubtRow, element, number, showProblem } from "./common.js";
import { showAlternatives } from "./alternatives.js";
import { addFiles } from "./files.js";
import { choices, chooseLanguages, chosenFields, languageName, settings } from "./options.js";
import { postJson } from "./server.js";
import { read, write } from "./state.js";
import { pickWording, withWordings } from "./wordings.js";

const SLOW_MS = 5000;
const DOUBLE_CLICK_MS = 250;
const source = $("source");
const translation = $("translation");

let edits = 0; // counts changes to the text and the choices, to recognise an outdated answer
let typingTimer, clickTimer;
let request; // the AbortController of the latest request
let shown = null; // the request's fields, its answer and its sentences, while they are current

const length = (text) => [...text].length; // in code points, as the server counts

function showStatus(words, working = false) {
  $("status").replaceChildren(...[words].flat());
  $("target-pane").classList.toggle("working", working);
}

function markOutdated() {
  shown = null;
  translation.setAttribute("aria-busy", true);
  $("copy").disabled = $("doubts").hidden = true;
  $("copy").textContent = "Copy";
}

function clearTranslation(status) {
  markOutdated();
  translation.replaceChildren();
  translation.removeAttribute("aria-busy");
  $("help").hidden = true;
  showStatus(status);
}

/** The answer's sentences, each with its source and with what comes before it in the answer. */
function locateSentences(q, { translatedText, sentences }) {
  const characters = [...q];
  let at = 0;
  const located = sentences.flatMap((sentence) => {
    const start = translatedText.indexOf(sentence.text, at);
    if (start < 0) return [];
    const original = characters.slice(sentence.start, sentence.end).join("");
    const before = translatedText.slice(at, start);
    at = start + sentence.text.length;
    return [{ ...sentence, source: original, before }];
  });
  return { sentences: located, rest: translatedText.slice(at) };
}

/** Select the word at an offset in a text node, as a double click does. */
function selectWord(node, offset) {
  const words = new Intl.Segmenter(translation.lang, { granularity: "word" });
  const word = node?.data && words.segment(node.data).containing(offset);
  if (!word) return;
  getSelection().setBaseAndExtent(node, word.index, node, word.index + word.segment.length);
}

function sentenceNode(sentence, index) {
  const { picked } = sentence;
  const node = element("span", { className: "sentence", tabIndex: -1 }, picked ?? sentence.text);
  node.classList.toggle("picked", Boolean(picked));
  node.classList.toggle("doubtful", sentence.flags.length > 0 && !picked);
  const open = () => {
    // Dragging over a sentence selects its words, and is not a request for alternatives.
    const { isCollapsed, anchorNode, anchorOffset } = getSelection();
    if (!shown || !isCollapsed || !node.isConnected) return;
    const fields = { ...shown.fields, source: sourceLanguage() };
    const onChoice = (text) => {
      pickWording(fields.target, sentence, text);
      if (shown) render();
      translation.children[index]?.focus();
    };
    const onDoubleClick = () => selectWord(anchorNode, anchorOffset);
    showAlternatives(sentence, fields, onChoice, onDoubleClick);
  };
  // A click waits, in case it becomes a double click. The dialog gives way to a slower one.
  node.addEventListener("click", ({ detail: clicks }) => {
    clearTimeout(clickTimer);
    if (clicks === 0) open(); // from the keyboard
    if (clicks === 1) clickTimer = setTimeout(open, DOUBLE_CLICK_MS);
  });
  return node;
}

function render() {
  const { fields, answer, rest, seconds } = shown;
  const sentences = withWordings(fields.target, shown.sentences);
  const nodes = sentences.flatMap((sentence, i) => [sentence.before, sentenceNode(sentence, i)]);
  translation.replaceChildren(...nodes, rest);
  translation.removeAttribute("aria-busy");
  translation.lang = fields.target;
  $("copy").disabled = false;
  $("help").hidden = !sentences.length;

  const whole = { source: fields.q, text: answer.translatedText, flags: answer.flags };
  const doubts = (sentences.length ? sentences : [whole]).filter(
    ({ flags, picked }) => flags.length && !picked,
  );
  $("doubt-list").replaceChildren(...doubts.map(doubtRow));
  $("doubts").hidden = !doubts.length;

  const status = [`${seconds.toFixed(2)} s`];
  const detected = answer.detectedLanguage?.language;
  if (detected) status.unshift(`${languageName(detected)} detected · `);
  if (answer.speed > fields.speed) status.push(" · less accurate, as the server is busy");
  if (doubts.length) {
    const link = element("a", { href: "#doubts" }, `${number(doubts.length)} to check`);
    status.push(" · ", link);
  }
  showStatus(status);
}

async function translate() {
  clearTimeout(typingTimer);
  request?.abort();
  const q = source.value;
  const [edit, { signal }] = [edits, (request = new AbortController())];
  const isCurrent = () => edit === edits && !signal.aborted;
  if (settings) showProblem(null);
  if (!q.trim() || !settings) return clearTranslation("");
  if (length(q) > settings.charLimit) {
    clearTranslation("Not translated");
    return showProblem(
      `This text has ${number(length(q))} characters, and the limit is ` +
        `${number(settings.charLimit)}. Shorten it, or translate it as a file.`,
      "Translate as a file",
      () => addFiles([new File([q], "text.txt")]),
    );
  }

  let started, slowTimer;
  const onWait = (reason) => {
    clearTimeout(slowTimer);
    if (!isCurrent()) return;
    if (reason) return clearTranslation(reason);
    started = performance.now();
    showStatus("Translating…", true);
    const slow = () => isCurrent() && showStatus("Still translating; the server is slow…", true);
    slowTimer = setTimeout(slow, SLOW_MS);
  };
  const fields = { ...chosenFields(), q, sentences: true };
  try {
    onWait(null);
    const answer = await postJson("translate", fields, { signal, onWait });
    if (!isCurrent()) return;
    const seconds = (performance.now() - started) / 1000;
    shown = { fields, answer, seconds, ...locateSentences(q, answer) };
    render();
    showSwap();
  } catch (error) {
    if (!isCurrent()) return;
    clearTranslation("Not translated");
    showProblem(error.message, "Try again", translate);
  } finally {
    clearTimeout(slowTimer);
  }
}

/** Make the text box as tall as its text. The grid keeps the translation's box as tall as it. */
function fitSource() {
  // The height of the panes is held meanwhile, or the page would scroll.
  $("panes").style.minHeight = `${$("panes").offsetHeight}px`;
  Object.assign(source.style, { flexGrow: 0, height: 0 });
  Object.assign(source.style, { height: `${source.scrollHeight}px`, flexGrow: "" });
  $("panes").style.minHeight = "";
}

function edited() {
  edits += 1;
  const count = length(source.value);
  $("count").textContent = count ? counted(count, "character") : "";
  $("count").classList.toggle("over", count > settings?.charLimit);
  $("clear").disabled = !count;
  write("text", source.value);
  fitSource();
  if (!source.value.trim() || !settings) return translate();
  markOutdated();
  showStatus("Translating…", true);
  clearTimeout(typingTimer);
  typingTimer = setTimeout(translate, settings.frontendTimeout);
}

const sourceLanguage = () => shown?.answer.detectedLanguage?.language ?? $("from").value;

const canSwap = () =>
  settings.models.some((m) => m.source === $("to").value && m.target === sourceLanguage());

function showSwap() {
  $("swap").setAttribute("aria-disabled", !canSwap());
  $("swap").title = canSwap() ? "Swap languages" : "There is no model for the other direction";
}

function swap() {
  if (!settings) return;
  const [from, to] = [sourceLanguage(), $("to").value];
  if (!canSwap()) {
    const text =
      from === "auto"
        ? "Choose a language, or enter a text for its language to be detected, before you swap."
        : `This server does not translate ${languageName(to)} into ${languageName(from)}.`;
    return showProblem(text);
  }
  // Swapping back gives the person's own text again, and not a translation of its translation.
  const [before, last] = [source.value, read("swapped")];
  if (last?.after === before && last.language === to) source.value = last.before;
  else if (shown) source.value = translation.textContent;
  write("swapped", { before, language: from, after: source.value });
  chooseLanguages(to, from);
}

async function copy() {
  try {
    await navigator.clipboard.writeText(translation.textContent);
  } catch {
    // Browsers offer the clipboard only to pages from HTTPS or localhost.
    getSelection().selectAllChildren(translation);
    if (!document.execCommand("copy")) return;
    getSelection().removeAllRanges();
  }
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 2000);
}

/** In the translation, Select All and Copy apply to it alone, and arrows move between sentences. */
function translationKey(event) {
  const command = event.ctrlKey || event.metaKey;
  const sentence = event.target.closest(".sentence");
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (command && event.key.toLowerCase() === "a") {
    getSelection().selectAllChildren(translation);
  } else if (command && event.key.toLowerCase() === "c" && !getSelection().toString() && shown) {
    copy();
  } else if (step && !command && !event.shiftKey && !event.altKey) {
    const all = [...translation.children];
    all[Math.max(0, all.indexOf(sentence) + step)]?.focus();
  } else if (event.key === "Enter" && sentence) {
    getSelection().removeAllRanges();
    sentence.click();
  } else {
    return;
  }
  event.preventDefault();
}

source.value ||= read("text");
edited();
source.addEventListener("input", edited);
addEventListener("resize", fitSource);
choices.addEventListener("change", () => {
  source.lang = $("from").value === "auto" ? "" : $("from").value;
  edited();
  showSwap();
});
$("clear").addEventListener("click", () => {
  // Unlike setting the value, this edit can be undone.
  source.focus();
  source.select();
  document.execCommand("delete");
});
$("swap").addEventListener("click", swap);
$("copy").addEventListener("click", copy);
translation.addEventListener("keydown", translationKey);
// The panes' headings stick to the top of the window, just below the notices.
new ResizeObserver(() => {
  const height = `${$("notices").offsetHeight}px`;
  document.documentElement.style.setProperty("--notices-height", height);
}).observe($("notices"));

// The choices that apply to text and files alike: the languages, the speed and the glossary.

import { $, browserStore, element, fromTemplate, showProblem, tabStore } from "./common.js";
import { askForKey, connection, get } from "./server.js";

/** Sends "change" when a choice changes. */
export const choices = new EventTarget();

/** The answer of /frontend/settings, once it has come. */
export let settings = null;

let names = new Map();

/** The name of a served language, or of another that the server has detected. */
export const languageName = (code) =>
  names.get(code) ?? new Intl.DisplayNames("en", { type: "language" }).of(code);

const unique = (values) => [...new Set(values)];

const modelsFrom = (source) =>
  settings.models.filter((model) => source === "auto" || model.source === source);

/** The model for the chosen languages. With detection, the one whose top speed all can reach. */
export function chosenModel() {
  const models = modelsFrom($("from").value).filter((model) => model.target === $("to").value);
  return models.sort((a, b) => a.speeds.at(-1) - b.speeds.at(-1))[0];
}

const termsIn = (row) => [...row.querySelectorAll("input")].map((input) => input.value.trim());

const enteredTerms = () => [...$("terms").children].map(termsIn);

const completeTerms = () => enteredTerms().filter(([source, target]) => source && target);

/** The fields of a request that the choices set. */
export function chosenFields() {
  return {
    source: $("from").value,
    target: $("to").value,
    speed: chosenModel().speeds[$("speed").value],
    glossary: Object.fromEntries(completeTerms()),
  };
}

const announce = () => choices.dispatchEvent(new Event("change"));

function fillSelect(select, codes, wanted) {
  const label = (code) => (code === "auto" ? "Detect language" : languageName(code));
  select.replaceChildren(...codes.map((code) => element("option", { value: code }, label(code))));
  select.value = codes.includes(wanted) ? wanted : codes[0];
}

/** Choose two languages, or the nearest that are served, and show their speeds and glossary. */
export function chooseLanguages(source, target) {
  fillSelect($("from"), [...unique(settings.models.map((model) => model.source)), "auto"], source);
  fillSelect($("to"), unique(modelsFrom($("from").value).map((model) => model.target)), target);
  tabStore.set("languages", [$("from").value, $("to").value]);
  $("speed").max = chosenModel().speeds.length - 1;
  $("dial").hidden = chosenModel().speeds.length < 2;
  showSpeed();
  loadGlossary();
  announce();
}

/** Fetch the server's settings and languages, keeping the user's choices where they still apply. */
async function loadSettings() {
  let served, languages;
  try {
    [served, languages] = await Promise.all([get("frontend/settings"), get("languages")]);
  } catch (error) {
    return showProblem(error.message, "Try again", loadSettings);
  }
  if (served.keyRequired) askForKey();
  if (JSON.stringify(served) === JSON.stringify(settings)) return;
  const chosen = settings ? [$("from").value, $("to").value] : tabStore.get("languages", []);
  settings = served;
  names = new Map(languages.map(({ code, name }) => [code, name]));
  chooseLanguages(...chosen);
}

function showSpeed() {
  const { speed } = chosenFields();
  const saved = Math.round(100 * (1 - 1 / speed));
  const words =
    speed === 1 ? "Most accurate" : `Faster but less accurate: about ${saved}% less time`;
  $("speed-text").textContent = words;
  $("speed").setAttribute("aria-valuetext", words);
}

// Each target language has its own glossary, which also applies when the source is detected.
const glossaryName = () => `glossary:${$("to").value}`;

function termRow(pair = ["", ""]) {
  const row = fromTemplate("term-row");
  row.querySelectorAll("input").forEach((input, i) => (input.value = pair[i]));
  return row;
}

/** Keep one blank row at the end of the glossary, and its number of terms on its button. */
function tidyGlossary() {
  if (enteredTerms().at(-1)?.some(Boolean) ?? true) $("terms").append(termRow());
  const count = completeTerms().length;
  $("show-glossary").textContent = count ? `Glossary (${count})` : "Glossary";
}

function loadGlossary() {
  $("terms").replaceChildren(...browserStore.get(glossaryName(), []).map(termRow));
  tidyGlossary();
}

function glossaryEdited() {
  browserStore.set(glossaryName(), enteredTerms().filter((pair) => pair.some(Boolean)));
  tidyGlossary();
  announce();
}

function pasteTerms(event) {
  const lines = event.clipboardData.getData("text/plain").split(/\r?\n/);
  const pairs = lines.filter((line) => line.includes("\t")).map((line) => line.split("\t"));
  if (!pairs.length) return;
  event.preventDefault();
  event.target.closest("li").before(...pairs.map(termRow));
  glossaryEdited();
}

loadSettings();
connection.addEventListener("recovered", loadSettings);
for (const id of ["from", "to"]) {
  $(id).addEventListener("change", () => chooseLanguages($("from").value, $("to").value));
}
$("speed").addEventListener("input", () => {
  showSpeed();
  announce();
});
$("show-glossary").addEventListener("click", () => {
  $("glossary").hidden = !$("glossary").hidden;
  $("show-glossary").setAttribute("aria-expanded", !$("glossary").hidden);
  $("terms").lastElementChild?.querySelector("input").focus();
});
$("terms").addEventListener("input", glossaryEdited);
$("terms").addEventListener("paste", pasteTerms);
$("terms").addEventListener("click", ({ target }) => {
  if (!target.matches(".remove")) return;
  target.closest("li").nextElementSibling.querySelector("input").focus();
  target.closest("li").remove();
  glossaryEdited();
});

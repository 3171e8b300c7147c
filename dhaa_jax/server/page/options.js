// The choices that apply to text and files alike: the languages, the speed and the glossary.
// The state keeps what was chosen, and the controls show the nearest that the server has.

import { $, element, showProblem } from "./common.js";
import { glossary, showGlossary, termsFor } from "./glossary.js";
import { checkKey } from "./key.js";
import { connection, get } from "./server.js";
import { read, write } from "./state.js";

/** Sends "change" when a choice changes. */
export const choices = new EventTarget();

/** The answer of /frontend/settings, once it has come. */
export let settings = null;

let names = new Map();

/** The name of a served language, or of any other. */
export function languageName(code) {
  if (code === "auto") return "Detect language";
  return names.get(code) ?? new Intl.DisplayNames("en", { type: "language" }).of(code);
}

const unique = (values) => [...new Set(values)];

const modelsFrom = (source) =>
  settings.models.filter((model) => source === "auto" || model.source === source);

/** The model for the chosen languages. With detection, the one whose top speed all can reach. */
export function chosenModel() {
  const models = modelsFrom($("from").value).filter((model) => model.target === $("to").value);
  return models.sort((a, b) => a.speeds.at(-1) - b.speeds.at(-1))[0];
}

/** The fields of a request that the choices set. */
export function chosenFields() {
  return {
    source: $("from").value,
    target: $("to").value,
    speed: chosenModel().speeds[$("speed").value],
    glossary: termsFor($("to").value),
  };
}

const announce = () => choices.dispatchEvent(new Event("change"));

function fillSelect(select, codes, wanted) {
  const option = (code) => element("option", { value: code }, languageName(code));
  select.replaceChildren(...codes.map(option));
  select.value = codes.includes(wanted) ? wanted : codes[0];
}

function fillSelects(source, target) {
  fillSelect($("from"), [...unique(settings.models.map((model) => model.source)), "auto"], source);
  fillSelect($("to"), unique(modelsFrom($("from").value).map((model) => model.target)), target);
}

function showSpeed() {
  const { speeds } = chosenModel();
  $("dial").hidden = speeds.length < 2;
  $("speed").max = speeds.length - 1;
  $("speed").value = speeds.findLastIndex((speed) => speed <= read("speed"));
  const speed = speeds[$("speed").value];
  const saved = Math.round(100 * (1 - 1 / speed));
  const words =
    speed === 1 ? "Most accurate" : `Faster but less accurate: about ${saved}% less time`;
  $("speed-text").textContent = words;
  $("speed").setAttribute("aria-valuetext", words);
}

function showChoices() {
  const [source, target] = read("languages");
  fillSelects(source, target);
  $("unserved").hidden = !source || (source === $("from").value && target === $("to").value);
  if (!$("unserved").hidden) {
    const from = source === "auto" ? "" : languageName(source);
    $("unserved").textContent =
      `This server no longer translates ${from} into ${languageName(target)}.`;
  }
  showSpeed();
  showGlossary($("to").value);
  announce();
}

/** Choose a source language, and a target or else the first that it has. */
export function chooseLanguages(source, target) {
  fillSelects(source, target);
  write("languages", [$("from").value, $("to").value]);
  showChoices();
}

async function loadSettings() {
  let served, languages;
  try {
    [served, languages] = await Promise.all([get("frontend/settings"), get("languages")]);
  } catch (error) {
    return showProblem(error.message, "Try again", loadSettings);
  }
  if (served.keyRequired) checkKey();
  if (JSON.stringify(served) === JSON.stringify(settings)) return;
  // Until a person chooses, the languages that they have been seeing count as their choice.
  if (settings && !read("languages").length) write("languages", [$("from").value, $("to").value]);
  settings = served;
  names = new Map(languages.map(({ code, name }) => [code, name]));
  showChoices();
}

loadSettings();
connection.addEventListener("changed", loadSettings);
glossary.addEventListener("change", announce);
for (const id of ["from", "to"]) {
  $(id).addEventListener("change", () => chooseLanguages($("from").value, $("to").value));
}
$("speed").addEventListener("input", () => {
  write("speed", chosenModel().speeds[$("speed").value]);
  showSpeed();
  announce();
});

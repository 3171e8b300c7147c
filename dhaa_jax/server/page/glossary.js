// The glossary. Each target language has its own, which also applies when the source is detected.
// An edit changes only its own pair in the stored list, so that tabs can edit it side by side.

import { $, fromTemplate, number } from "./common.js";
import { change, glossaryPart, otherTabs, read } from "./state.js";

const MAX_TERMS = 1000;
const MAX_LENGTH = 200;

/** Sends "change" when the terms that are used change. */
export const glossary = new EventTarget();

let language = null; // whose glossary is shown
let used = ""; // its usable terms as JSON, by which to notice a change
const storedPairs = new WeakMap(); // for each row, its pair as it was last stored

const same = (a, b) => Boolean(b) && a[0] === b[0] && a[1] === b[1];

const inputsOf = (row) => [...row.querySelectorAll("input")];

/** What terms that match the same words have in common. One in capitals matches only capitals. */
function identity(term) {
  const inCapitals = term === term.toUpperCase() && /\p{Lu}.*\p{Lu}/u.test(term);
  const folded = term.normalize().toUpperCase().replaceAll("’", "'").replaceAll("\u00ad", "");
  return JSON.stringify([inCapitals, folded.match(/[\p{L}\p{M}\p{N}]+|\S/gu)]);
}

/** For each pair, why it cannot be used, or null. One that is half typed has no fault yet. */
function faults(pairs) {
  const targets = new Map();
  return pairs.map(([source, target]) => {
    const length = Math.max([...source].length, [...target].length);
    if (length > MAX_LENGTH) {
      return `It has ${number(length)} characters, and the limit is ${MAX_LENGTH}.`;
    }
    if (!source || !target) return null;
    const earlier = targets.get(identity(source));
    if (earlier) return `This term is given above, as “${earlier}”.`;
    if (targets.size === MAX_TERMS) return `A glossary may have ${number(MAX_TERMS)} terms.`;
    targets.set(identity(source), target);
    return null;
  });
}

/** The usable terms for a target language, as a request has them. */
export function termsFor(target) {
  const pairs = read(glossaryPart(target));
  const found = faults(pairs);
  return Object.fromEntries(pairs.filter((pair, i) => pair.every(Boolean) && !found[i]));
}

function newRow(pair) {
  const row = fromTemplate("term-row");
  inputsOf(row).forEach((input, i) => (input.value = pair?.[i] ?? ""));
  storedPairs.set(row, pair);
  return row;
}

function markFault(row, fault) {
  row.querySelector(".fault").textContent = fault ? `Not used. ${fault}` : "";
  for (const input of inputsOf(row)) input.setAttribute("aria-invalid", Boolean(fault));
}

/** Show the stored pairs and a blank row. Rows that are right stay, and so does the caret. */
function render() {
  if (!language) return;
  const [list, pairs] = [$("terms"), read(glossaryPart(language))];
  const spare = [...list.children];
  const take = (at) => (at < 0 ? null : spare.splice(at, 1)[0]);
  const rows = pairs.map(
    (pair) => take(spare.findIndex((row) => same(pair, storedPairs.get(row)))) ?? newRow(pair),
  );
  const found = faults(pairs);
  rows.forEach((row, i) => markFault(row, found[i]));
  const isBlank = (row) => !storedPairs.get(row);
  rows.push(take(spare.findLastIndex(isBlank)) ?? newRow(null));

  // A row that is being retyped is blank for a moment, and keeps its place.
  for (const row of spare) if (!(isBlank(row) && row.matches(":focus-within"))) row.remove();
  let next = list.firstElementChild;
  for (const row of rows) {
    while (spare.includes(next)) next = next.nextElementSibling;
    if (row === next) next = next.nextElementSibling;
    else list.insertBefore(row, next);
  }

  const terms = termsFor(language);
  const [count, unused] = [Object.keys(terms).length, found.filter(Boolean).length];
  const counts = unused ? ` (${count}, and ${unused} not used)` : count ? ` (${count})` : "";
  $("show-glossary").textContent = `Glossary${counts}`;
  $("show-glossary").classList.toggle("faulty", unused > 0);
  if (used !== (used = JSON.stringify(terms))) glossary.dispatchEvent(new Event("change"));
}

export function showGlossary(target) {
  if (target !== language) $("terms").replaceChildren();
  language = target;
  render();
}

/** Store `pair` in place of a row's own, or nothing if it is null, with any others before it. */
function store(row, pair, before = []) {
  const rows = [...$("terms").children].filter((each) => each === row || storedPairs.get(each));
  const [old, place] = [storedPairs.get(row), rows.indexOf(row)];
  change(glossaryPart(language), (pairs) => {
    const found = same(pairs[place] ?? [], old) ? place : pairs.findIndex((p) => same(p, old));
    const [start, end] = found < 0 ? [place, place] : [found, found + 1];
    return [...pairs.slice(0, start), ...before, ...(pair ? [pair] : []), ...pairs.slice(end)];
  });
  storedPairs.set(row, pair);
  markFault(row, null);
  render();
}

function rowEdited({ target }) {
  const row = target.closest("li");
  const pair = inputsOf(row).map((input) => input.value.trim());
  store(row, pair.some(Boolean) ? pair : null);
}

function pasteTerms(event) {
  const lines = event.clipboardData.getData("text/plain").split(/\r?\n/);
  const pairs = lines
    .filter((line) => line.includes("\t") && line.trim())
    .map((line) => line.split("\t", 2).map((cell) => cell.trim()));
  if (!pairs.length) return;
  event.preventDefault();
  const row = event.target.closest("li");
  store(row, storedPairs.get(row), pairs);
}

$("show-glossary").addEventListener("click", () => {
  $("glossary").hidden = !$("glossary").hidden;
  $("show-glossary").setAttribute("aria-expanded", !$("glossary").hidden);
  const faulty = $("terms").querySelector("[aria-invalid=true]");
  (faulty ?? $("terms").lastElementChild?.querySelector("input"))?.focus();
});
$("terms").addEventListener("input", rowEdited);
$("terms").addEventListener("paste", pasteTerms);
$("terms").addEventListener("click", ({ target }) => {
  if (!target.matches(".remove")) return;
  const row = target.closest("li");
  row.nextElementSibling.querySelector("input").focus();
  store(row, null);
  row.remove();
});
otherTabs.addEventListener("change", render);

// The page's state: all that a person has made or chosen. It is stored and restored here alone.
// The other scripts show it and change it, and none discards a part because another has changed.

/** The parts that the tab keeps, with their first values. */
const TAB_PARTS = {
  text: "",
  languages: [], // the source and the target, as last chosen, even while they are not served
  speed: 1,
  key: "",
  wordings: {}, // for each target language, the translations that were picked, by their sentences
  swapped: null, // the text that the last swap replaced, and what replaced it
  files: [], // each file's name, languages and outcome, newest first
};
/** The browser keeps a list of pairs for each target language, which all its tabs share. */
export const glossaryPart = (language) => `glossary:${language}`;
/** A file's bytes and doubts. These make way for the other parts when storage is full. */
export const contentPart = (id) => `content:${id}`;

const PREFIX = "dhaa:";
const isShared = (part) => part.startsWith(glossaryPart(""));
const isContent = (part) => part.startsWith(contentPart(""));
const storageOf = (part) => (isShared(part) ? localStorage : sessionStorage);

/** The parts that the browser refused to store. They last until the page is closed. */
const unstored = new Map();

/** Sends "change" when another tab may have changed a part that is shared. */
export const otherTabs = new EventTarget();

/** A part's value. It is read anew each time, so a change never undoes another tab's. */
export function read(part) {
  if (unstored.has(part)) return unstored.get(part);
  const first = isShared(part) ? [] : TAB_PARTS[part];
  try {
    return JSON.parse(storageOf(part).getItem(PREFIX + part)) ?? first;
  } catch {
    return first;
  }
}

function stored(part, value) {
  try {
    if (value === null) storageOf(part).removeItem(PREFIX + part);
    else storageOf(part).setItem(PREFIX + part, JSON.stringify(value));
    return true;
  } catch {
    return false; // Storage is off or full.
  }
}

/** Give a part a new value, or remove it with null. */
export function write(part, value) {
  unstored.delete(part);
  if (stored(part, value) || isContent(part)) return;
  const oldestFirst = isShared(part) ? [] : [...read("files")].reverse();
  for (const { id } of oldestFirst) {
    if (stored(contentPart(id), null) && stored(part, value)) return;
  }
  unstored.set(part, value);
}

/** Replace a part with what `edit` makes of it. */
export const change = (part, edit) => write(part, edit(read(part)));

/** A file's bytes as text that can be stored. */
export function packed(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = reject;
    reader.readAsDataURL(blob);
  });
}

export const unpacked = (text) => new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]);

// A page that comes back from the browser's history has missed its storage events.
for (const type of ["storage", "pageshow"]) {
  addEventListener(type, () => otherTabs.dispatchEvent(new Event("change")));
}
// If leaving would lose what was typed, the browser asks first.
addEventListener("beforeunload", (event) => {
  const isTyped = ([part, value]) => (part === "text" || isShared(part)) && value.length;
  if ([...unstored].some(isTyped)) event.preventDefault();
});

// The list of files. Each has a row of its own, which nothing else on the page changes. The state
// keeps a file's source until it is translated, and then its translation, as far as they fit.

import { $, counted, doubtRow, element, fromTemplate, placed } from "./common.js";
import { termsFor } from "./glossary.js";
import { choices, chosenFields, languageName, settings } from "./options.js";
import { change, contentPart, packed, read, unpacked, write } from "./state.js";
import { translateFile } from "./uploads.js";

const FOLDER =
  "This is a folder, and the page takes only files. Open it and drop its files, " +
  "or translate all of it with the command “dhaa translate”.";
const UNREADABLE = "This file cannot be read. If it was moved or changed, choose it again.";
const NOT_KEPT = "The browser could not keep this file when the page was reloaded.";

const hasSettings = new Promise((resolve) => choices.addEventListener("change", resolve));

/** Why the server would refuse a file, if that is clear before it is sent. */
function objection({ name, size }) {
  const { supportedFilesFormat: suffixes, fileSizeLimit } = settings;
  if (!suffixes.some((suffix) => name.toLowerCase().endsWith(suffix))) {
    return `This kind of file cannot be translated. These can: ${suffixes.join(" ")}`;
  }
  if (size === 0) return "This file is empty.";
  if (size > fileSizeLimit) return `This file is over the limit of ${fileSizeLimit / 2 ** 20} MB.`;
  return null;
}

function progressInWords(share) {
  if (share === null) return "Waiting for other files…";
  return `Translating… ${Math.floor(100 * share)}%`;
}

/**
 * A file's row. Its `record` in the state has an `id`, a `name`, and the `fields` that it was sent
 * with; and then an `error`, which may be `final`, unless it is translated or still under way.
 */
class FileRow {
  constructor(record) {
    this.record = record;
    this.source = null; // the file's bytes, until they are translated
    this.controller = new AbortController();
    this.node = fromTemplate("file-row");
    this.part("h3").textContent = record.name;
    this.part(".remove").setAttribute("aria-label", `Remove ${record.name}`);
    this.part(".remove").addEventListener("click", () => this.remove());
    this.part(".again").addEventListener("click", () =>
      this.source ? this.translate() : this.part("input").click(),
    );
    this.part("input").addEventListener("change", ({ target }) => {
      this.start(target.files[0]);
      target.value = "";
    });
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  store(changes) {
    Object.assign(this.record, changes);
    change("files", (all) => all.map((each) => (each.id === this.record.id ? this.record : each)));
  }

  storeContent(content) {
    write(contentPart(this.record.id), null);
    if (!this.controller.signal.aborted) write(contentPart(this.record.id), content);
  }

  say(text, { failed = false, again = false, progress = null } = {}) {
    this.part("[role=status]").textContent = text;
    this.node.classList.toggle("failed", failed);
    this.part(".again").hidden = !again;
    this.part(".again").textContent = this.source ? "Try again" : "Choose it again…";
    Object.assign(this.part("progress"), { hidden: progress === null, value: progress ?? 0 });
  }

  fail(error, final = false) {
    this.store({ error, final });
    this.say(error, { failed: true, again: !final });
  }

  /** Take a file that a person has chosen. */
  async start(file) {
    // The choices are those of this moment, even if they change while the file waits.
    const fields = settings && chosenFields();
    this.store({ name: file.name, error: null });
    this.part("h3").textContent = file.name;
    if (settings && objection(file)) return this.fail(objection(file), true);
    this.say("Waiting…");
    try {
      // It is read now, or a file that is moved later would look like a server that has stopped.
      this.source = new Blob([await file.arrayBuffer()]);
    } catch {
      return this.fail(UNREADABLE);
    }
    this.storeContent({ source: await packed(this.source) });
    this.translate(fields);
  }

  async translate(asked = null) {
    this.say("Waiting…");
    await hasSettings;
    const file = new File([this.source], this.record.name);
    if (objection(file)) return this.fail(objection(file), true);
    const { glossary, ...fields } = asked ?? chosenFields();
    this.store({ fields, error: null });
    const options = {
      signal: this.controller.signal,
      onWait: (reason) => this.say(reason ?? "Translating…"),
      onProgress: (progress) => this.say(progressInWords(progress), { progress }),
    };
    try {
      const { blob, ...answer } = await translateFile(file, { ...fields, glossary }, options);
      answer.language = languageName(fields.target);
      this.storeContent({ answer, translation: await packed(blob) });
      this.source = null;
      this.showResult(answer, blob);
    } catch (error) {
      this.fail(error.message);
    }
  }

  showResult({ name, language, characters, notes, flags, skipped }, blob) {
    const link = this.part("a");
    Object.assign(link, { href: URL.createObjectURL(blob), download: name, hidden: false });
    link.setAttribute("aria-label", `Download ${name}`);
    const done = characters ? `Translated into ${language}, as ${name}. ` : "";
    this.say(done + notes.join(" "));
    const skippedRow = ({ place, source }) => element("li", { dir: "auto" }, placed(place, source));
    this.showList(this.part(".to-check"), flags.map(doubtRow), "to check");
    this.showList(this.part(".skipped"), skipped.map(skippedRow), "skipped");
  }

  showList(details, rows, words) {
    const first = rows.length === settings?.flagsLimit ? "The first " : "";
    const summary = `${first}${counted(rows.length, "passage")} ${words}`;
    details.querySelector("summary").textContent = summary;
    details.querySelector("ul").replaceChildren(...rows);
    details.hidden = !rows.length;
  }

  /** After a reload, show the file's outcome, or go on with it. */
  restore() {
    const { id, fields, error, final } = this.record;
    const content = read(contentPart(id));
    if (content?.answer) return this.showResult(content.answer, unpacked(content.translation));
    this.source = content && unpacked(content.source);
    if (error || !content) return this.fail(error ?? NOT_KEPT, final);
    this.translate(fields && { ...fields, glossary: termsFor(fields.target) });
  }

  remove() {
    this.controller.abort();
    this.storeContent(null);
    change("files", (all) => all.filter(({ id }) => id !== this.record.id));
    URL.revokeObjectURL(this.part("a").href);
    this.node.remove();
    $("files").hidden = !$("file-list").children.length;
    $("choose-files").focus({ preventScroll: true });
  }
}

let lastId = Math.max(0, ...read("files").map(({ id }) => id));

function addRows(records) {
  const rows = records.map((record) => new FileRow(record));
  $("file-list").prepend(...rows.map((row) => row.node));
  $("files").hidden = !$("file-list").children.length;
  return rows;
}

/** Translate some files. `isFolder` says which of them are really folders. */
export function addFiles(files, isFolder = []) {
  const records = files.map(({ name }) => ({ id: (lastId += 1), name }));
  change("files", (all) => [...records, ...all]);
  const rows = addRows(records);
  rows.forEach((row, i) => (isFolder[i] ? row.fail(FOLDER, true) : row.start(files[i])));
  rows[0]?.node.scrollIntoView({ block: "nearest" });
}

for (const row of addRows(read("files"))) row.restore();
$("choose-files").addEventListener("click", () => $("file").click());
$("file").addEventListener("change", () => {
  addFiles([...$("file").files]);
  $("file").value = ""; // so that choosing the same file again is a change
});
choices.addEventListener("change", () => {
  $("file").accept = settings.supportedFilesFormat.join(",");
});

// Dragged text is left to the browser, which puts it in the text box.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("drop").hidden = false;
});
addEventListener("dragleave", ({ relatedTarget }) => ($("drop").hidden ||= !relatedTarget));
addEventListener("drop", (event) => {
  $("drop").hidden = true;
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  if (!items.length) return;
  event.preventDefault();
  const isFolder = items.map((item) => item.webkitGetAsEntry()?.isDirectory);
  addFiles([...event.dataTransfer.files], isFolder);
});

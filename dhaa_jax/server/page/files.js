// The list of files. Each has a row of its own, which nothing else on the page changes.
// A translation is fetched as soon as it is ready, so its link outlives the copy on the server.

import { $, counted, doubtRow, fromTemplate } from "./common.js";
import { choices, chosenFields, languageName, settings } from "./options.js";
import { get, postForm } from "./server.js";

// A browser opens few connections to one server, and the text needs one too.
const AT_ONCE = 2;

const queue = []; // a function for each file that waits, which translates it
let running = 0;

function runQueue() {
  while (settings && running < AT_ONCE && queue.length) {
    running += 1;
    queue.shift()().finally(() => {
      running -= 1;
      runQueue();
    });
  }
}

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

async function translateFile(file, fields, options) {
  // Read it first, or a file that has been moved would look like a server that is not answering.
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("This file cannot be read. If it was moved or changed, choose it again.");
  });
  const glossary = JSON.stringify(fields.glossary);
  const form = { ...fields, glossary, file: new File([content], file.name) };
  const answer = await postForm("translate_file", form, options);
  // A relative path also works behind a proxy that hides the page's address from the server.
  const [token, name] = answer.translatedFileUrl.split("/").slice(-2);
  const blob = await get(`download_file/${token}/${name}`, { ...options, binary: true });
  return { ...answer, blob, name: decodeURIComponent(name) };
}

function showResult(row, { blob, name, flags }) {
  const link = row.querySelector("a");
  Object.assign(link, { href: URL.createObjectURL(blob), download: name, hidden: false });
  link.setAttribute("aria-label", `Download ${name}`);
  const first = flags.length === settings.flagsLimit ? "The first " : "";
  row.querySelector("summary").textContent = `${first}${counted(flags.length, "passage")} to check`;
  row.querySelector(".doubts").replaceChildren(...flags.map(doubtRow));
  row.querySelector("details").hidden = !flags.length;
}

function addFile(file) {
  const row = fromTemplate("file-row");
  const [again, remove] = row.querySelectorAll("button");
  const controller = new AbortController();
  const say = (text, failed = false) => {
    row.querySelector("[role=status]").textContent = text;
    row.classList.toggle("failed", failed);
  };

  async function run(fields) {
    if (controller.signal.aborted) return;
    if (objection(file)) return say(objection(file), true);
    const onWait = (reason) => say(reason ?? "Translating…");
    try {
      onWait(null);
      const result = await translateFile(file, fields, { signal: controller.signal, onWait });
      showResult(row, result);
      const done = `Translated into ${languageName(fields.target)}, as ${result.name}`;
      say(result.characters ? done : "No text to translate was found in this file.");
    } catch (error) {
      say(error.message, true);
      again.hidden = false;
    }
  }

  function enqueue() {
    // The choices are those of this moment, even if they change while the file waits.
    const fields = settings && chosenFields();
    again.hidden = true;
    say("Waiting…");
    if (settings && objection(file)) return run(fields);
    queue.push(() => run(fields ?? chosenFields()));
    runQueue();
  }

  row.querySelector("h3").textContent = file.name;
  remove.setAttribute("aria-label", `Remove ${file.name}`);
  again.addEventListener("click", enqueue);
  remove.addEventListener("click", () => {
    controller.abort();
    URL.revokeObjectURL(row.querySelector("a").href);
    row.remove();
    $("files").hidden = !$("file-list").children.length;
    $("choose-files").focus({ preventScroll: true });
  });
  enqueue();
  return row;
}

export function addFiles(files) {
  if (!files.length) return;
  $("files").hidden = false;
  $("file-list").prepend(...[...files].map(addFile));
  $("file-list").firstElementChild.scrollIntoView({ block: "nearest" });
}

$("choose-files").addEventListener("click", () => $("file").click());
$("file").addEventListener("change", () => {
  addFiles($("file").files);
  $("file").value = ""; // so that choosing the same file again is a change
});
choices.addEventListener("change", () => {
  $("file").accept = settings.supportedFilesFormat.join(",");
  runQueue();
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
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  addFiles(event.dataTransfer.files);
});

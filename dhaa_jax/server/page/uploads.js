// Sending files to the server, a few at a time, and fetching their translations.

import { get, postForm } from "./server.js";

// A browser opens six connections to one server, and the text needs one too.
const AT_ONCE = 2;
const WITH_SMALLER = 4; // with those that are far smaller than all that are under way
const FAR_SMALLER = 1 / 4;
const TRIES = 3;

const waiting = []; // each file's size, and the function that lets it start
const running = new Set();

function startWaiting() {
  waiting.sort((a, b) => a.size - b.size);
  while (waiting.length) {
    const overtakes = [...running].every(({ size }) => waiting[0].size < FAR_SMALLER * size);
    if (running.size >= (overtakes ? WITH_SMALLER : AT_ONCE)) return;
    running.add(waiting[0]);
    waiting.shift().start();
  }
}

async function send(file, fields, options) {
  const form = { ...fields, glossary: JSON.stringify(fields.glossary), file };
  options.signal.throwIfAborted();
  options.onWait(null);
  const answer = await postForm("translate_file", form, options);
  // A relative path also works behind a proxy that hides the page's address from the server.
  const [token, name] = answer.translatedFileUrl.split("/").slice(-2);
  const blob = await get(`download_file/${token}/${name}`, { ...options, binary: true });
  return { ...answer, blob, name: decodeURIComponent(name) };
}

/** Translate a file when its turn comes. The result has the translation as a `blob`. */
export async function translateFile(file, fields, options) {
  const turn = { size: file.size };
  await new Promise((start) => {
    waiting.push(Object.assign(turn, { start }));
    startWaiting();
  });
  try {
    for (let tries = 1; ; tries += 1) {
      try {
        return await send(file, fields, options);
      } catch (error) {
        // A server that was restarted has lost the translation, so the file is sent again.
        if (error.status !== 404 || tries === TRIES) throw error;
      }
    }
  } finally {
    running.delete(turn);
    startWaiting();
  }
}

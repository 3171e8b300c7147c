// Requests to the server. While it is stopped, is busy or wants a key, a request waits and is sent
// again, and a notice says why. Callers see only answers, and failures that waiting cannot mend.

import { $ } from "./common.js";
import { read } from "./state.js";

const OBSTACLES = {
  down: {
    notice: "The server is not answering. Your text is safe here, and this page will keep trying.",
    status: "Waiting for the server…",
  },
  busy: {
    notice: "The server is busy. This page will keep trying.",
    status: "Waiting for the server…",
  },
  key: { status: "Waiting for an API key…" },
};
const FAILURES = {
  413: "This is too large for the server.",
  500: "Something went wrong in the server.",
  504: "The server took too long to answer.",
};
const MAX_PAUSE_MS = 8000;
const JSON_LINES = "application/x-ndjson";

/**
 * Sends "changed" when the server may have other settings, as when it answers again or refuses a
 * request, and "keyrefused" when it wants another key.
 */
export const connection = new EventTarget();

const waiting = new Set(); // for each paused request, the function that resumes it
let active = 0;
let wasDown = false;

const emit = (type) => connection.dispatchEvent(new Event(type));

export const resumeAll = () => waiting.forEach((resume) => resume());

/** Wait for the given time if there is one, for the user to retry, or for the signal to abort. */
function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const resume = () => {
      clearTimeout(timer);
      waiting.delete(resume);
      resolve();
    };
    const timer = milliseconds && setTimeout(resume, milliseconds);
    waiting.add(resume);
    signal?.addEventListener("abort", resume, { once: true });
  });
}

function showNotice(text) {
  $("obstacle").hidden = !text;
  if (text && $("obstacle-text").textContent !== text) $("obstacle-text").textContent = text;
}

/** The server's error as a sentence. One that begins with a file's name keeps its spelling. */
function failure(status, body) {
  let cause = FAILURES[status];
  try {
    const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
    cause ??= JSON.parse(body).error.replace(/^(?!.*?\.\w+[:,] )[a-z]+ /, capitalised) + ".";
  } catch {
    cause = `The server gave an answer that this page cannot read (HTTP ${status}).`;
  }
  return Object.assign(new Error(cause), { status });
}

/** Read an answer that comes as lines of JSON: its progress, and last its content or its error. */
async function lastLine(response, onProgress) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done) throw new Error("The answer was cut off.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const content of lines) {
      const { progress, status = 200 } = JSON.parse(content);
      if (progress === undefined) return { status, content };
      onProgress(progress);
    }
  }
}

/** Make a request, and read its whole answer. */
async function exchange(path, { body, signal, binary, onProgress }, key) {
  const response = await fetch(path, { signal, ...(body && { method: "POST", ...body(key) }) });
  if (response.headers.get("Content-Type") === JSON_LINES) return lastLine(response, onProgress);
  const content = await (binary && response.ok ? response.blob() : response.text());
  return { status: response.status, content };
}

/** Whether the server accepts a key, or null if it does not say. */
export async function isKeyValid(key) {
  const asked = exchange("detect", { body: () => jsonBody({ q: "" }, key) });
  const { status } = await asked.catch(() => ({}));
  return { 200: true, 403: false }[status] ?? null;
}

/** Send a request once. The result has the answer's `content`, or an `obstacle` to wait out. */
async function attempt(path, options) {
  const { body, signal, binary } = options;
  const key = read("key");
  let status, content;
  try {
    ({ status, content } = await exchange(path, options, key));
  } catch {
    signal?.throwIfAborted();
    return { obstacle: "down" };
  }
  if (status === 502 || status === 503) return { obstacle: "down" }; // as a proxy reports it
  if (status === 429) return { obstacle: "busy" };
  if (status === 403 && body && (await get("frontend/settings", { signal })).keyRequired) {
    // A key that was given while this request was under way has not been tried yet.
    return key === read("key") ? { obstacle: "key" } : attempt(path, options);
  }
  try {
    if (status === 200) return { content: binary ? content : JSON.parse(content) };
  } catch {
    // Something other than the server has answered, such as a proxy's login page.
  }
  return { error: failure(status, content) };
}

/**
 * Send a request until the server answers it or `options.signal` aborts it. While the request
 * waits, `options.onWait` gets a few words that say why, and null when it is sent again.
 */
async function send(path, options) {
  active += 1;
  try {
    for (let tries = 0; ; tries += 1) {
      const { obstacle, content, error } = await attempt(path, options);
      showNotice(OBSTACLES[obstacle]?.notice);
      const refused = error?.status === 400 && options.body;
      if (refused || (wasDown && obstacle !== "down")) emit("changed");
      wasDown = obstacle === "down";
      if (error) throw error;
      if (!obstacle) return content;
      if (obstacle === "key") emit("keyrefused");
      options.onWait?.(OBSTACLES[obstacle].status);
      const delay = obstacle === "key" ? null : Math.min(1000 * 2 ** tries, MAX_PAUSE_MS);
      await pause(delay, options.signal);
      options.signal?.throwIfAborted();
      options.onWait?.(null);
    }
  } finally {
    active -= 1;
    // The check is deferred, so that the notice stays when a newer request replaces this one.
    setTimeout(() => active || showNotice(null));
  }
}

export const get = (path, options = {}) => send(path, options);

const jsonBody = (fields, key) => ({
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify({ ...fields, api_key: key }),
});

export const postJson = (path, fields, options) =>
  send(path, { ...options, body: (key) => jsonBody(fields, key) });

/** Send a form. While the server works on it, `options.onProgress` gets the share that is done. */
export function postForm(path, fields, options) {
  const body = (key) => {
    const form = new FormData();
    for (const field of Object.entries({ ...fields, api_key: key })) form.append(...field);
    return { headers: { Accept: JSON_LINES }, body: form };
  };
  return send(path, { ...options, body });
}

$("retry").addEventListener("click", resumeAll);
addEventListener("online", resumeAll);
// A model may have been pulled or removed while the person was in another window.
addEventListener("focus", () => active || emit("changed"));

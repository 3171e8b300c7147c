// Requests to the server. While it is stopped, is busy or wants a key, a request waits and is sent
// again, and a notice says why. Callers see only answers, and failures that waiting cannot mend.

import { $, tabStore } from "./common.js";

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
const KEY_TYPING_MS = 300;

/** Sends "recovered" when the server answers again, since it may now have other settings. */
export const connection = new EventTarget();

const waiting = new Set(); // for each paused request, the function that resumes it
let active = 0;
let wasDown = false;
let keyTimer;

const resumeAll = () => waiting.forEach((resume) => resume());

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

/** Show the key field. The focus stays where it is, since the user may be typing a text. */
export function askForKey(refused = false) {
  if (!refused && (!$("key-form").hidden || $("key").value)) return;
  $("key-form").hidden = false;
  $("key-text").textContent = $("key").value
    ? "The server did not accept that API key."
    : "This server needs an API key. Whoever runs it can give you one.";
}

function keyAccepted(key) {
  tabStore.set("key", key);
  // The field stays while its user is still typing in it.
  if (key !== $("key").value) return;
  if (document.activeElement === $("key")) $("source").focus({ preventScroll: true });
  $("key-form").hidden = true;
}

/** The server's error as a sentence. */
function failure(status, body) {
  let cause = FAILURES[status];
  try {
    cause ??= JSON.parse(body).error.replace(/^./, (first) => first.toUpperCase()) + ".";
  } catch {
    cause = `The server gave an answer that this page cannot read (HTTP ${status}).`;
  }
  return new Error(cause);
}

/** Send a request once. The result has the answer's `content`, or an `obstacle` to wait out. */
async function attempt(path, { body, signal, binary }) {
  const key = $("key").value;
  let response, content;
  try {
    response = await fetch(path, { signal, ...(body && { method: "POST", ...body(key) }) });
    content = await (binary && response.ok ? response.blob() : response.text());
  } catch {
    signal?.throwIfAborted();
    return { obstacle: "down" };
  }
  const { ok, status } = response;
  if (status === 502 || status === 503) return { obstacle: "down" }; // as a proxy reports it
  if (status === 429) return { obstacle: "busy" };
  if (status === 403 && body && (await get("frontend/settings", { signal })).keyRequired) {
    // A key that was typed while this request was under way has not been tried yet.
    return key === $("key").value ? { obstacle: "key" } : attempt(path, { body, signal });
  }
  if (ok && body) keyAccepted(key);
  try {
    if (ok) return { content: binary ? content : JSON.parse(content) };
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
      if (wasDown && obstacle !== "down") connection.dispatchEvent(new Event("recovered"));
      wasDown = obstacle === "down";
      if (error) throw error;
      if (!obstacle) return content;
      if (obstacle === "key") askForKey(true);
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

export function postJson(path, fields, options) {
  const body = (key) => ({
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, api_key: key }),
  });
  return send(path, { ...options, body });
}

export function postForm(path, fields, options) {
  const body = (key) => {
    const form = new FormData();
    for (const field of Object.entries({ ...fields, api_key: key })) form.append(...field);
    return { body: form };
  };
  return send(path, { ...options, body });
}

$("key").value = tabStore.get("key", "");
$("key").addEventListener("input", () => {
  clearTimeout(keyTimer);
  keyTimer = setTimeout(resumeAll, KEY_TYPING_MS);
});
$("retry").addEventListener("click", resumeAll);
addEventListener("online", resumeAll);

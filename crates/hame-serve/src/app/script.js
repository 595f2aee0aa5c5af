"use strict";
// Markup comes only from this server, which has escaped it. Whatever an event holds is set as text.
const POLL_MS = 1500;
const PROGRESS_CHARS = 2000;
const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const pathOf = (id) => `sessions/${encodeURIComponent(id)}`;
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** What is on show: a session, or with no id the list. Leaving it ends its requests. */
let view = null;

class Refusal extends Error {}

async function request(path, { method = "GET", body, headers, signal } = {}) {
  headers = { authorization: `Bearer ${localStorage.token}`, "content-type": "application/json", ...headers };
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  if (response.status === 401) {
    delete localStorage.token;
    route();
  }
  // What a proxy says while the server is away is no refusal.
  const failure = response.ok ? null : await response.json();
  if (failure) throw new Refusal(failure.error.message);
  return response;
}

const get = async (path, signal) => (await request(path, { signal })).json();
const post = (path, body = {}, headers) => request(path, { method: "POST", body, headers });

function complain(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

function note(message) {
  $("notices").append(Object.assign(document.createElement("p"), { textContent: message }));
}

/** Replaces an element's markup only if that has changed, so that focus and scrolling stay. */
function fill(element, markup) {
  if (element.markup === markup) return;
  element.markup = element.innerHTML = markup;
  for (const link of element.querySelectorAll("a[data-session]")) link.href = `#${pathOf(link.dataset.session)}`;
}

/** Keeps each question that is still asked, with whatever has been typed into it. */
function fillQuestions(element, questions) {
  for (const old of [...element.children]) if (!questions.includes(old.markup)) old.remove();
  for (const markup of questions) {
    if ([...element.children].some((old) => old.markup === markup)) continue;
    fill(element.appendChild(document.createElement("div")), markup);
  }
  document.title = questions.length ? `(${questions.length}) hame` : "hame";
}

async function showOverview({ signal }) {
  const page = await get("page/sessions", signal);
  fillQuestions($("waiting-anywhere"), page.waiting);
  fill($("listed"), page.listed);
}

async function showSession(own) {
  const page = await get(`page/${pathOf(own.id)}?from=${own.settled}`, own.signal);
  const wasAtEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 80;
  for (const part of ["heading", "plan", "reason"]) fill($(part), page[part]);
  const isAsking = page.waiting.length > $("waiting").children.length;
  fillQuestions($("waiting"), page.waiting);
  while ($("rows").children.length > page.from) $("rows").lastChild.remove();
  $("rows").insertAdjacentHTML("beforeend", page.rows);
  Object.assign(own, { settled: page.settled, status: page.status });

  const isRunning = page.status === "running";
  const isWaiting = page.status === "waiting";
  $("send").textContent = isRunning ? "Steer" : "Send";
  $("send").disabled = isWaiting;
  $("say").elements.text.placeholder = isWaiting ? "Answer the question above first" : isRunning ? "Add to the running turn" : "Next prompt";
  $("stop").hidden = !isRunning && !isWaiting;
  $("resume").hidden = !["interrupted", "failed", "limit", "cancelled"].includes(page.status);
  $("undo").hidden = isRunning || page.status === "new";
  if (isAsking) $("waiting").scrollIntoView({ block: "nearest" });
  else if (wasAtEnd) scrollTo(0, document.body.scrollHeight);
  if ($("changes").open && !isRunning) await showChanges(own);
}

async function showChanges(own) {
  fill($("changes").lastChild, (await get(`page/${pathOf(own.id)}/changes`, own.signal)).changes);
}

/** Shows the view afresh. Calls that come meanwhile make one more showing, after this one. */
function refresh(own) {
  own.queued ??= own.showing.catch(() => {}).then(() => {
    own.queued = null;
    return own.id ? showSession(own) : showOverview(own);
  });
  return (own.showing = own.queued);
}

function take(own, event) {
  if (event.seq) own.seq = event.seq;
  if (event.type === "text" && !event.subagent) $("live").append(event.text);
  if (event.type === "progress") {
    $("progress").textContent = `${$("progress").textContent}${event.message}\n`.slice(-PROGRESS_CHARS);
    $("progress").hidden = false;
  }
  if (["reply", "retry", "finished"].includes(event.type)) $("live").textContent = "";
  if (["tool_result", "finished"].includes(event.type)) Object.assign($("progress"), { textContent: "", hidden: true });
  if (["notice", "retry", "error"].includes(event.type)) note(event.message);
  // A rewind from elsewhere shows only in the record, so each turn's end reads that whole.
  if (event.type === "finished") own.settled = 0;
  if (event.seq) refresh(own).catch(() => {});
}

/** Reads events until the turn stops. EventSource could not send the token. */
async function follow(own) {
  const headers = own.seq ? { "last-event-id": own.seq } : {};
  const response = await request(`${pathOf(own.id)}/events`, { headers, signal: own.signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  $("connection").textContent = $("live").textContent = "";
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) take(own, JSON.parse(line.slice(5)));
  }
}

/** Whether the session has changed in a way that gives no event, as by a crash or a rewind. */
async function hasChanged(own) {
  const { status, turns, updated } = await get(`page/${pathOf(own.id)}/status`, own.signal);
  const before = own.stamp;
  own.stamp = `${status} ${turns} ${updated}`;
  return own.stamp !== before;
}

async function keepUp(own) {
  while (!own.signal.aborted) {
    try {
      if (!own.id) await refresh(own);
      else if ((await hasChanged(own)) || own.status === "running") {
        own.settled = 0;
        await refresh(own);
        await follow(own);
      }
      $("connection").textContent = "";
    } catch (error) {
      if (own.signal.aborted) return;
      own.stamp = null;
      $("connection").textContent = error instanceof Refusal ? error.message : "Reconnecting…";
    }
    await Promise.race([pause(POLL_MS), new Promise((resolve) => (own.wake = resolve))]);
  }
}

function route() {
  if (location.hash.startsWith("#token=")) {
    localStorage.token = location.hash.slice("#token=".length);
    history.replaceState(null, "", location.pathname);
  }
  view?.leave();
  const id = location.hash.startsWith("#sessions/") ? decodeURIComponent(location.hash.slice("#sessions/".length)) : null;
  const isSignedIn = Boolean(localStorage.token);
  $("sign-in").hidden = isSignedIn;
  $("overview").hidden = !isSignedIn || Boolean(id);
  $("session").hidden = !isSignedIn || !id;
  for (const part of ["heading", "waiting", "plan", "rows", "live", "notices", "reason"]) {
    Object.assign($(part), { markup: null, textContent: "" });
  }
  $("changes").open = false;
  $("redo").hidden = $("progress").hidden = true;
  complain("");
  const leaving = new AbortController();
  view = { id, signal: leaving.signal, leave: () => leaving.abort(), settled: 0, showing: Promise.resolve() };
  if (isSignedIn) keepUp(view);
}

/** Does what a control stands for, once at a time, and says why if it fails. */
async function act(control, action) {
  if (control.isBusy) return;
  control.isBusy = true;
  const own = view;
  try {
    complain("");
    await action(own);
    own.wake?.();
    if (!own.signal.aborted) await refresh(own);
  } catch (error) {
    if (!own.signal.aborted) complain(error instanceof Refusal ? error.message : "The server cannot be reached.");
  } finally {
    control.isBusy = false;
  }
}

/** Sends a form's prompt. A second try with the same words has the same key, so it runs once. */
async function sendPrompt(form, id) {
  const text = form.elements.text.value;
  if (form.sent !== text) Object.assign(form, { sent: text, key: newKey() });
  await post(`${pathOf(id)}/prompt`, { text }, { "idempotency-key": form.key });
  form.sent = null;
}

async function goBack(own, undo) {
  const done = await (await post(`${pathOf(own.id)}/rewind`, { undo })).json();
  $("notices").textContent = "";
  note(`${undo ? "The turn is back" : "The last turn was taken back"}. Files restored: ${done.restored.join(", ") || "none"}.`);
  if (done.kept.length) note(`Kept, since someone else has changed them: ${done.kept.join(", ")}`);
  for (const file of done.unrestored) note(`Not restored: ${file.path} (${file.reason})`);
  $("redo").hidden = undo;
  own.settled = 0;
}

const submitters = {
  "sign-in": async (form) => {
    localStorage.token = form.elements.token.value.trim();
    route();
  },
  begin: async (form) => {
    form.created ??= (await (await post("sessions")).json()).id;
    await sendPrompt(form, form.created);
    location.hash = pathOf(form.created);
    form.created = null;
  },
  say: async (form, own) => {
    if (own.status === "running") return post(`${pathOf(own.id)}/steer`, { text: form.elements.text.value });
    $("notices").textContent = "";
    $("redo").hidden = true;
    await sendPrompt(form, own.id);
  },
};

function decide(form, verb) {
  const reason = verb === "deny" ? { reason: form.elements.reason.value } : {};
  return post(`${pathOf(form.dataset.id)}/${verb}`, { call: form.dataset.call, by: "the page", ...reason });
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  act(form, async (own) => {
    await (form.dataset.call ? decide(form, event.submitter.value) : submitters[form.id](form, own));
    form.reset();
  });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) event.target.form.requestSubmit();
});
$("stop").onclick = () => act($("stop"), (own) => post(`${pathOf(own.id)}/cancel`));
$("resume").onclick = () => act($("resume"), (own) => post(`${pathOf(own.id)}/resume`));
$("undo").onclick = () => act($("undo"), (own) => goBack(own, false));
$("redo").onclick = () => act($("redo"), (own) => goBack(own, true));
$("changes").ontoggle = () => $("changes").open && act($("changes"), showChanges);
addEventListener("hashchange", route);
route();

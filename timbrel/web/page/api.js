// Calls to /api/v1.

// Unlike a cookie, the page's storage belongs to this port alone.
const given = new URLSearchParams(location.search).get("token");
if (given) localStorage.setItem("token", given);
history.replaceState(null, "", `/${location.hash}`);
const bearer = () => `Bearer ${localStorage.getItem("token")}`;
let links; // every answer names the path under which the API can be read without that header

const path = (parts) => parts.join("/").split("/").map(encodeURIComponent).join("/");
export const url = (...parts) => `/api/v1/${path(parts)}`;
export const fileUrl = (...parts) => `${links}${path(parts)}`; // for a player, a picture or a link
export const socketUrl = (name) => `${location.origin.replace("http", "ws")}${url(name)}?token=${localStorage.getItem("token")}`;

const FAILED = "The studio has failed. Its terminal says why.";
export class Offline extends Error {}

async function request(method, address, json, headers) {
  const all = { Authorization: bearer(), ...(json && { "Content-Type": "application/json" }), ...headers };
  const reply = await fetch(address, { method, headers: all, body: json && JSON.stringify(json), keepalive: method === "DELETE" }).catch(() => null);
  document.querySelector("#offline").hidden = Boolean(reply);
  if (!reply) throw new Offline("The studio's server does not answer. Start it again.");
  links = reply.headers.get("Timbrel-Links") ?? links;
  if (!reply.ok) throw new Error((await reply.json().catch(() => null))?.error ?? FAILED);
  return reply;
}

export const call = async (...given) => (await request(...given)).json().catch(() => null);
export const fetchFile = async (address, name) => new File([await (await request("GET", address)).blob()], name);
export const get = (...parts) => call("GET", url(...parts));
export const getVoices = () => call("GET", `${url("voices")}?shipped=true`);
export const startJob = (order) => call("POST", url("jobs"), order);
export const isActive = (job) => ["queued", "running"].includes(job.state);

// Downloads a file. Its first byte is fetched beforehand, since a link could not show an error.
export async function download(address) {
  await call("GET", address, undefined, { Range: "bytes=0-0" });
  Object.assign(document.createElement("a"), { href: address, download: "" }).click();
}

// Chromium refuses to read a file that has changed since it was chosen. Firefox reads as much of it as it had then.
const endsOf = (file) => new Blob([file.slice(0, 4096), file.slice(-4096)]).text().catch(() => null);
const endsWhenChosen = new WeakMap();
export const noteChosen = (file) => endsWhenChosen.set(file, endsOf(file));

async function checkUnchanged(file) {
  const ends = await endsOf(file);
  if (ends !== null && ends === (await endsWhenChosen.get(file) ?? ends)) return;
  throw new Error(`${file.name} has been changed or moved since you chose it. Choose it again.`);
}

// Uploads with XMLHttpRequest, since fetch reports no progress. Every error names the file.
export async function upload(method, address, file, onProgress = () => {}, signal = null) {
  if (file.size > 8e9) throw new Error(`${file.name} is larger than the limit of 8 GB. Cut it into parts.`);
  await checkUnchanged(file);
  const sent = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  sent.open(method, address);
  sent.setRequestHeader("Authorization", bearer());
  sent.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
  signal?.addEventListener("abort", () => sent.abort());
  if (!signal?.aborted) await new Promise((resolve) => { sent.onloadend = resolve; sent.send(file); });
  if (signal?.aborted) throw new Error("The upload was cancelled.");
  if (sent.status && sent.status < 300) return sent.response;
  if (!sent.status) await checkUnchanged(file);
  const cause = sent.status ? sent.response?.error ?? FAILED : "It could not be sent. Is the studio running, and is there room?";
  throw new Error(cause.includes(file.name) ? cause : `${file.name}: ${cause}`);
}

// Runs `step` repeatedly until the view is left, also across a restart of the server.
export function poll(signal, step, onError) {
  let timer;
  let turn = Promise.resolve();
  const once = async () => {
    clearTimeout(timer);
    if (signal.aborted) return;
    await step().catch((error) => error instanceof Offline || signal.aborted || onError(error));
    timer = setTimeout(again, 1000);
  };
  const again = () => (turn = turn.then(once));
  again();
  return again;
}

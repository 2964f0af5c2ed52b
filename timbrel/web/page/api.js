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

export class Offline extends Error {}

export async function call(method, address, json, headers) {
  const all = { Authorization: bearer(), ...(json && { "Content-Type": "application/json" }), ...headers };
  const reply = await fetch(address, { method, headers: all, body: json && JSON.stringify(json) }).catch(() => null);
  document.querySelector("#offline").hidden = Boolean(reply);
  if (!reply) throw new Offline("The studio's server does not answer. Start it again.");
  links = reply.headers.get("Timbrel-Links") ?? links;
  const answer = await reply.json().catch(() => null);
  if (!reply.ok) throw new Error(answer?.error ?? "The studio has failed. Its terminal says why.");
  return answer;
}

export const get = (...parts) => call("GET", url(...parts));
export const startJob = (order) => call("POST", url("jobs"), order);
export const isActive = (job) => ["queued", "running"].includes(job.state);

// Downloads a file. Its first byte is fetched beforehand, since a link could not show an error.
export async function download(address) {
  await call("GET", address, undefined, { Range: "bytes=0-0" });
  Object.assign(document.createElement("a"), { href: address, download: "" }).click();
}

// Uploads with XMLHttpRequest, since fetch reports no progress.
export function upload(method, address, file, onProgress = () => {}) {
  return new Promise((resolve, reject) => {
    if (file.size > 8e9) throw new Error(`${file.name} is larger than the limit of 8 GB. Cut it into parts.`);
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open(method, address);
    request.setRequestHeader("Authorization", bearer());
    request.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
    request.onerror = () => reject(new Error(`${file.name} could not be sent. Is the studio running, and is there room?`));
    request.onload = () => (request.status < 300 ? resolve(request.response) : reject(new Error(request.response?.error)));
    request.send(file);
  });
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

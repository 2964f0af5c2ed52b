// Microphone takes, which the browser stores until they are safe elsewhere. Each is {owner, file}.

const answer = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});
const opening = Object.assign(indexedDB.open("timbrel"), { onupgradeneeded: () => opening.result.createObjectStore("takes") });
const database = answer(opening);
const inMemory = new Map(); // in case the browser refuses to store them
const stored = (work) => database.then((one) => answer(work(one.transaction("takes", "readwrite").objectStore("takes")))).catch(() => []);

export function keepTake(owner, file) {
  inMemory.set(file.name, { owner, file });
  return stored((takes) => takes.put({ owner, file }, file.name));
}

export function forgetTake(name) {
  inMemory.delete(name);
  return stored((takes) => takes.delete(name));
}

export async function keptTakes() {
  return [...new Map([...(await stored((takes) => takes.getAll())).map((one) => [one.file.name, one]), ...inMemory]).values()];
}

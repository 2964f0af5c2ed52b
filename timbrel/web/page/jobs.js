// The cards of conversions and comparisons.

import { call, get, isActive, poll, url } from "./api.js";
import { button, complain, h, notes, redrawEach } from "./ui.js";

const STATES = { queued: "Waiting for its turn", running: "Working", done: "Done", stopped: "Cancelled", failed: "Failed" };

// Keeps `list` showing the jobs of one kind. Returns a function that looks again at once.
export function watchJobs(list, kind, signal, title, outcome) {
  const card = (job) => [
    h("div.row.apart", {}, h("h2", {}, title(job)), h("div.row", {},
      h("span.soft", {}, `${job.stopping && isActive(job) ? "Stopping" : STATES[job.state]} · ${new Date(1000 * job.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`),
      isActive(job) ? button("Cancel", () => call("POST", url("jobs", job.id, "stop")).then(refresh))
        : button("Delete", () => confirm("Delete these results for good?") && call("DELETE", url("jobs", job.id)).then(refresh), ".quiet"))),
    isActive(job) && h("progress", { "aria-label": "Progress" }),
    job.error && h("p.error", {}, job.error),
    !isActive(job) && [notes(job.notes), outcome(job)],
  ];
  const refresh = poll(signal, async () => {
    const jobs = (await get("jobs")).filter((job) => job.kind === kind);
    // Progress alone redraws nothing, or Cancel would lose the focus.
    redrawEach(list, jobs.map((job) => (isActive(job) ? { ...job, progress: 0, notes: 0, results: 0 } : job)), card);
    jobs.forEach((job, index) => job.progress && list.children[index].querySelector("progress")?.setAttribute("value", job.progress));
  }, complain);
  return refresh;
}

export const nameOf = (id) => id.split("/").pop().replace(/\.safetensors$/, "");

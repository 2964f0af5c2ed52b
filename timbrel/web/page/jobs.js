// The cards of jobs.

import { call, get, isActive, poll, url } from "./api.js";
import { button, complain, duration, fill, h, notes, redrawEach } from "./ui.js";

const STATES = { queued: "Waiting", running: "Working", done: "Done", stopped: "Cancelled", failed: "Failed" };

export function progressOf(job, doing) {
  const text = job.state === "queued" ? "Waiting for its turn" : job.activity?.startsWith("Downloading") ? `${job.activity}. This is needed only once.`
    : job.seconds_left == null ? `${doing}…` : `${doing}, about ${duration(job.seconds_left)} left`;
  return [h("progress", { value: job.progress || null, "aria-label": "Progress" }), h("p.soft", {}, text)];
}

function stateOf(job) {
  const failures = (job.results ?? []).filter((one) => one.error).length;
  if (job.state === "done" && failures) return h("span.warn", {}, `${failures} of ${job.results.length} failed`);
  return job.stopping && isActive(job) ? "Stopping" : STATES[job.state];
}

// Keeps `list` showing the jobs of one kind. Returns a function that looks again at once.
export function watchJobs(list, kind, signal, { doing, title, details, outcome }) {
  const card = (job) => [
    h("div.row.apart", {}, h("h2", {}, title(job)), h("div.row", {},
      h("span.soft", {}, stateOf(job), ` · ${new Date(1000 * job.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`),
      isActive(job) ? button("Cancel", () => call("POST", url("jobs", job.id, "stop")).then(refresh))
        : button("Delete", () => confirm("Delete these results for good?") && call("DELETE", url("jobs", job.id)).then(refresh), ".quiet"))),
    h("p.soft", {}, details(job).filter(Boolean).join(" · ")),
    isActive(job) && h("div.stack.working"),
    job.error && h("p.error", {}, job.error),
    !isActive(job) && [notes(job.notes), outcome(job)],
  ];
  const refresh = poll(signal, async () => {
    const jobs = (await get("jobs")).filter((job) => job.kind === kind);
    // Progress alone redraws no card, or Cancel would lose the focus.
    redrawEach(list, jobs.map((job) => (isActive(job) ? { ...job, progress: 0, notes: 0, results: null, activity: 0, seconds_left: 0 } : job)), card);
    jobs.forEach((job, index) => isActive(job) && fill(list.children[index].querySelector(".working"), progressOf(job, doing)));
  }, complain);
  return refresh;
}

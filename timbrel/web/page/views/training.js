import { call, fileUrl, get, isActive, poll, startJob, url } from "../api.js";
import { button, duration, fill, h, notes, redraw } from "../ui.js";

const TRENDS = {
  unknown: "It is too early to tell how it is going.",
  improving: "It is still improving, so more time should help.",
  levelled: "It has levelled off. More recordings would help more than more time.",
  worsening: "It is past its best, which is kept. More time will not help.",
};

export default function training(view, id, signal) {
  const [state, actions, remarks, chart, heard] = [h("div.stack"), h("div.row"), h("div"), h("div"), h("div.stack")];
  const [problem, learning, hearing] = [h("p.error", { hidden: true }), h("section.card"), h("section.card")];
  fill(learning, h("h2", {}, "Loss"), chart);
  fill(hearing, h("h2", {}, "Hear it arrive"), heard);
  fill(view, h("h1", {}, id.split("/").pop()), problem, h("section.card", {}, state, actions, remarks), h("div.cards", {}, hearing, learning));
  const previews = previewer(heard, id);

  const refresh = poll(signal, async () => {
    const run = await get("runs", id);
    const job = run.last_job;
    const isOwn = job && isActive(job);
    const resume = (more) => () => startJob({ kind: "resume", run: id, more_minutes: more }).then(refresh);
    const isFinished = !run.training && run.finished;
    const failure = !run.training && (job?.state === "failed" ? job.error : run.failure);
    problem.hidden = true;
    redraw(state, [run.training, run.step, run.trend, run.step || run.activity, isFinished, failure, job?.state, job?.stopping], () => [
      h("h2", { role: "status" }, headline(run, job, isFinished, failure)),
      run.training && h("progress", { value: run.step ? run.progress : null, "aria-label": "Training" }),
      failure && h("p.error", {}, failure),
      run.step > 0 && h("p", {}, TRENDS[run.trend]),
      h("p.soft", {}, run.step ? `Step ${run.step}, after ${duration(60 * run.minutes)}.` : run.training && run.activity)]);
    redraw(actions, [run.training, isOwn, run.ready, isFinished, job?.id], () => [
      run.ready && h("a.button.primary", { href: `#convert/${encodeURIComponent(id)}` }, "Use this voice"),
      isOwn && button("Stop", () => call("POST", url("jobs", job.id, "stop")).then(refresh)),
      run.training && !isOwn && h("span.soft", {}, "It was started in a terminal, where Ctrl-C stops it."),
      !run.training && !isFinished && button("Continue", resume(null)),
      !run.training && run.ready && button("Train ten minutes more", resume(10)),
    ]);
    redraw(remarks, job?.notes ?? null, () => job?.notes?.length > 0 && h("details", {}, h("summary", {}, "Remarks"), notes(job.notes)));
    redraw(chart, run.curves, () => curves(run.curves));
    previews(run.previews);
  }, (error) => { fill(problem, error.message).hidden = false; });
}

function headline(run, job, isFinished, failure) {
  if (!run.training) return failure ? "Training has failed" : isFinished ? "Finished" : "Stopped";
  if (job && isActive(job) && job.stopping) return "Saving and stopping…";
  if (job?.state === "queued") return "Waiting for other work to end";
  return run.step && run.seconds_left != null ? `Training, about ${duration(run.seconds_left)} left` : "Preparing the recordings";
}

// Plays each validation's preview. It follows the newest until the listener picks one.
function previewer(parent, id) {
  const address = (step, name) => `${fileUrl("previews", id)}?step=${step}&name=${name}`;
  const [steps, picture] = [h("div.row", { role: "group", "aria-label": "Validations" }), h("img", { alt: "Mel spectrograms of the real, reconstructed and converted speech" })];
  const player = h("audio", { controls: true, "aria-label": "The converted sentence", onerror: () => {
    if (player.src.endsWith("=converted")) player.src = address(shown, "reconstructed"); // a run may have nothing to convert
  } });
  let [shown, picked] = [null, false];
  const show = (step) => {
    shown = step;
    player.src = address(step, "converted");
    picture.src = address(step, "spectrograms");
  };
  const mark = () => [...steps.children].forEach((one) => { one.ariaPressed = Number(one.dataset.step) === shown; });
  return (all) => {
    redraw(parent, all.length > 0, () => (all.length ? [steps, player, h("figure", {}, picture)] : h("p.soft", {}, "A sample comes with the next validation.")));
    const some = all.filter((step, index) => (all.length - 1 - index) % Math.ceil(all.length / 12) === 0 || step === shown);
    redraw(steps, some, () => some.map((step) => h("button", { "data-step": step, "aria-label": `Play step ${step}`, onclick: () => {
      picked = true;
      show(step);
      mark();
      player.play().catch(() => {}); // another click has come first
    } }, step)));
    if (all.length && !picked && player.paused && shown !== all.at(-1)) show(all.at(-1));
    mark();
  };
}

function curves({ training: trained, validation }) {
  const points = [...trained.slice(trained.length > 8 ? 1 : 0), ...validation]; // the first would dwarf the rest
  if (points.length < 2) return h("p.soft", {}, "The curves begin after the first steps.");
  const values = points.map(([, value]) => value);
  const [low, high, end] = [Math.min(...values), Math.max(...values) + 1e-6, Math.max(...points.map(([time]) => time)) || 1];
  const [x, y] = [(time) => 44 + (366 * time) / end, (value) => 200 - (190 * (value - low)) / (high - low)];
  const line = (kind, some) => h(`polyline.${kind}`, { points: some.filter(([, value]) => value <= high).map(([time, value]) => `${x(time)},${y(value)}`).join(" ") });
  return h("figure", {}, h("svg.curves", { viewBox: "0 0 420 226", role: "img", "aria-label": `The loss over ${duration(60 * end)}` },
    [low, (low + high) / 2, high].map((value) => [h("line", { x1: 44, x2: 410, y1: y(value), y2: y(value) }),
      h("text", { x: 38, y: y(value) + 4, "text-anchor": "end" }, value.toPrecision(3))]),
    h("text", { x: 44, y: 220 }, "0"), h("text", { x: 410, y: 220, "text-anchor": "end" }, duration(60 * end)),
    line("training", trained), line("validation", validation), validation.map(([time, value]) => h("circle", { cx: x(time), cy: y(value), r: 3 }))),
  h("figcaption", {}, "Lower is better. The thin line is training; the bold one is speech that it has not trained on."));
}

import { call, fileUrl, get, isActive, poll, startJob, url } from "../api.js";
import { link } from "../targets.js";
import { button, duration, fill, h, notes, redraw } from "../ui.js";

const TRENDS = {
  unknown: "It is too early to tell how it is going.",
  improving: "It is still improving, so more time should help.",
  levelled: "It has levelled off. More recordings would help more than more time.",
  worsening: "It is past its best, which is kept. More time will not help.",
};

const VERDICTS = { improving: "helped", levelled: "made little difference", worsening: "did not help" };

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
    redraw(state, [run.training, run.step, run.steps, run.trend, run.latest_start, run.seconds_left, run.activity, isFinished, failure, job?.state, job?.stopping], () => [
      h("h2", { role: "status" }, headline(run, job, isFinished, failure)),
      run.training && h("progress", { value: run.phase === "preparing" ? null : run.progress, "aria-label": "Training" }),
      failure && h("p.error", {}, failure),
      run.training && run.phase === "preparing" && h("p.soft", {}, run.activity),
      run.step > 0 && report(run).filter(Boolean).map((text) => h("p", {}, text))]);
    redraw(actions, [run.training, isOwn, run.ready, isFinished, job?.id], () => [
      run.ready && h("a.button.primary", { href: link("convert", id) }, "Use this voice"),
      isOwn && button("Stop", () => call("POST", url("jobs", job.id, "stop")).then(refresh)),
      run.training && !isOwn && h("span.soft", {}, "It was started in a terminal, where Ctrl-C stops it."),
      !run.training && !isFinished && button(run.ready ? "Continue" : "Start again", resume(null)),
      !run.training && run.ready && button("Train ten minutes more", resume(10)),
      job?.recordings && h("a.button.quiet", { href: link("new", job.recordings) }, "Recordings"),
    ]);
    redraw(remarks, job?.notes ?? null, () => job?.notes?.length > 0 && notes(job.notes));
    redraw(chart, run.curves, () => curves(run.curves));
    previews(run);
  }, (error) => { fill(problem, error.message).hidden = false; });
}

function headline(run, job, isFinished, failure) {
  if (!run.training) return failure ? "Training has failed" : isFinished ? "Finished" : "Stopped";
  if (job && isActive(job) && job.stopping) return "Scoring, saving and stopping…";
  if (job?.state === "queued") return "Waiting for other work to end";
  const doing = ["training", "validating"].includes(run.phase) ? "Training" : "Preparing the recordings";
  return run.seconds_left == null ? doing : `${doing}, about ${duration(run.seconds_left)} left${doing === "Training" ? "" : " in all"}`;
}

function report({ step, steps, minutes, ready, best, trend, training: isTraining, latest_start: latest, scores_changed_at: changedAt }) {
  const score = (value) => value.toPrecision(3);
  const kept = best?.step === steps ? `, which has the best validation score (${best.metric} ${score(best.score)})` : "";
  return [
    `Step ${step}, after ${duration(60 * minutes)}. ${ready ? `The voice uses step ${steps}${kept}.` : isTraining ? "" : "None of it was saved, so it has to start again."}`,
    changedAt && `The recordings or the settings changed at step ${changedAt}, so earlier scores cannot be compared with later ones, and are left out.`,
    latest && `Training on from step ${latest.from_step} ${VERDICTS[latest.trend]}: the best score was ${score(latest.before)} before, and ${score(latest.after)} since.`,
    ready && (trend !== "unknown" || !latest) && TRENDS[trend],
  ];
}

// Plays each validation's preview. It follows the newest until the listener picks one.
function previewer(parent, id) {
  const address = (step, name) => `${fileUrl("previews", id)}?step=${step}&name=${name}`;
  const [steps, picture] = [h("div.row", { role: "group", "aria-label": "Validations" }), h("img", { alt: "Mel spectrograms of the real, reconstructed and converted speech" })];
  const [player, caption] = [h("audio", { controls: true, preload: "metadata", "aria-label": "The converted sentence" }), h("p.soft")];
  let [shown, picked, conversions] = [null, false, []];
  const show = (step) => {
    const isKept = conversions.includes(step);
    shown = step;
    player.src = isKept ? address(step, "converted") : fileUrl("samples", id);
    picture.src = address(step, "spectrograms");
    fill(caption, isKept ? `Another speaker, converted at step ${step}.` : `Step ${step} has no conversion. This is another speaker, converted by the voice as it is now.`);
  };
  const mark = () => [...steps.children].forEach((one) => { one.ariaPressed = Number(one.dataset.step) === shown; });
  return ({ previews: all, conversions: converted }) => {
    if (shown && converted.includes(shown) !== conversions.includes(shown)) shown = null; // it was still being written
    conversions = converted;
    redraw(parent, all.length > 0, () => (all.length ? [steps, player, caption, h("figure", {}, picture)] : h("p.soft", {}, "A sample comes with the next validation.")));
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

import { getVoices } from "../api.js";
import { canChooseOutput, talk } from "../live/talk.js";
import { decibels, levelMeter, microphone } from "../sources.js";
import { targetControls } from "../targets.js";
import { button, complain, field, fill, h, notes, options, recall, redraw, remember, select } from "../ui.js";

const TOO_SLOW = 0.05; // a share of the blocks
let panel; // which outlives the view, so that the stream goes on

export default async function live(view, wanted) {
  const all = await getVoices();
  const unable = all.filter((voice) => voice.ready && !voice.live);
  panel ??= controls();
  fill(view, h("h1", {}, "Live"), all.some((voice) => voice.training) && h("p.warn", {}, "A voice is training, which may cause dropouts here."),
    panel.cards, unable.length > 0 && h("section.card", {}, h("h2", {}, "Voices that cannot run live"),
      notes(unable.map((voice) => `${voice.name}: ${voice.why_not_live}.`)),
      h("p.soft", {}, "A ", h("a", { href: "#new" }, "new voice"), " from the same recordings can.")));
  await panel.show(all.filter((voice) => voice.live), wanted);
}

// A menu of devices. One that was chosen stays chosen while it is missing, or a virtual cable would become the loudspeaker.
function deviceMenu(kind) {
  const menu = select([]);
  let chosen = recall(kind) ?? { id: "", label: "" };
  menu.addEventListener("change", () => remember(kind, (chosen = { id: menu.value, label: menu.selectedOptions[0].textContent })));
  const list = async () => {
    const named = ((await navigator.mediaDevices?.enumerateDevices()) ?? []).filter((one) => one.kind === kind && one.label && one.deviceId !== "default");
    const found = chosen.id && (named.find((one) => one.deviceId === chosen.id) ?? named.find((one) => one.label === chosen.label));
    const isMissing = Boolean(chosen.id) && !found;
    const pairs = [["", "Default"], ...named.map((one) => [one.deviceId, one.label]), ...(isMissing ? [[chosen.id, chosen.label]] : [])];
    redraw(menu, pairs, () => options(pairs));
    menu.value = found?.deviceId ?? chosen.id;
    return isMissing && `${chosen.label} is not connected. Connect it, or choose another device.`;
  };
  return [menu, list];
}

function controls() {
  const target = targetControls("live");
  const [[input, listInputs], [output, listOutputs]] = [deviceMenu("audioinput"), deviceMenu("audiooutput")];
  const meters = [levelMeter("Your level"), levelMeter("The voice's level")];
  const [delay, dropouts] = [0, 1].map(() => h("output.figure", { "aria-live": "off" }, "–"));
  const [state, shares] = [h("span.soft", { role: "status" }), h("p.soft")];
  const slow = h("p.warn", { role: "status", hidden: true }, "This computer is too slow for live conversion just now, so parts are left out. Close other programs, or wait for training to end.");
  const findMissing = async () => (await Promise.all([listInputs(), listOutputs()])).find(Boolean);
  let [stream, current, hasVoice] = [null, null, false];

  function show(label, text) {
    [toggle.textContent, state.textContent] = [label, text];
    document.querySelector("#streaming").hidden = !current;
  }

  function stop(reason) {
    current?.close();
    stream?.getTracks().forEach((track) => track.stop());
    [stream, current, hasVoice, slow.hidden] = [null, null, false, true];
    meters.forEach((meter) => { meter.value = -60; });
    show("Start", "Wear headphones, or it will hear itself.");
    if (reason) complain(new Error(reason));
  }

  function hear(news) {
    const ms = (seconds) => `${Math.round(1000 * seconds)} ms`;
    news.levels?.forEach((peak, index) => { meters[index].value = Math.max(meters[index].value - 3, decibels(peak)); });
    if (news.levels) slow.hidden = news.droppedShare < (slow.hidden ? TOO_SLOW : TOO_SLOW / 5);
    if (news.delay) {
      const { stream: own, devices } = news.delay;
      [delay.value, dropouts.value] = [ms(own + (devices ?? 0)), news.dropouts];
      shares.textContent = devices === null
        ? "That is the conversion's delay. The sound devices add their own, which this browser does not show."
        : `The conversion takes ${ms(own)} of that delay, and the sound devices ${ms(devices)}.`;
    }
    if (news.latency) [hasVoice, state.textContent] = [true, "Speak now. It goes on if you leave this screen."];
    if (news.error) (hasVoice ? complain(new Error(news.error)) : stop(news.error));
    if (news.isClosed) stop("The connection to the studio was lost. Start again.");
    if (news.isOutputGone) stop("The output is gone. Connect it, and start again.");
  }

  async function start() {
    try {
      stream = await microphone(input.value);
      const missing = await findMissing(); // the devices' names come with the permission
      if (missing) throw new Error(missing);
      stream.getAudioTracks()[0].onended = inTurn(() => current && stop("The microphone is gone. Plug it in, and start again."));
      current = await talk(stream, output.value, target.read(), hear);
      show("Stop", "Loading the voice…");
    } catch (error) {
      stop(error.message);
    }
  }

  let last = Promise.resolve();
  const inTurn = (work) => () => (last = last.then(work));
  const toggle = button("Start", inTurn(() => (current ? stop() : start())), ".primary");
  const restart = inTurn(() => current && (stop(), start()));
  // It takes no turn, since a browser may hold the list back while the page lacks the focus.
  const checkDevices = async () => {
    const [checked, missing] = [current, await findMissing()];
    if (missing && current && current === checked) stop(missing);
  };
  navigator.mediaDevices?.addEventListener("devicechange", checkDevices);
  setInterval(() => current && (input.value || output.value) && checkDevices(), 1000); // a virtual one goes without an event
  addEventListener("beforeunload", (event) => current && event.preventDefault());
  output.disabled = !canChooseOutput;
  stop();
  return {
    cards: [
      h("section.card", {}, h("div.columns", { onchange: () => current?.aim(target.read()) }, target.fields),
        h("div.columns", { onchange: restart }, field("Microphone", input), field("Output", output)), h("div.row", {}, toggle, state), slow),
      h("section.card", {}, h("div.columns", {}, field("Your level", meters[0]), field("The voice's level", meters[1]), field("Delay", delay), field("Dropouts", dropouts)), shares),
    ],
    show(voices, wanted) {
      target.offer(voices, wanted);
      current?.aim(target.read());
      return findMissing();
    },
  };
}

"use strict";
// The listener's way through the trials.
(() => {
  const element = (id) => document.getElementById(id);
  const study = JSON.parse(element("study").textContent);
  const storageKey = `timbrel-study-${study.id}`;
  const audio = element("audio");
  const PARTS = {
    naturalness: {
      question: "How natural does it sound?",
      hint: "Judge the sound and the way of speaking, and not who speaks or what is said.",
      players: ["Play"],
      answers: [[5, "5 Excellent"], [4, "4 Good"], [3, "3 Fair"], [2, "2 Poor"], [1, "1 Bad"]],
    },
    similarity: {
      question: "Is it the same person in both?",
      hint: "Judge the voice alone. Ignore the sound quality and the words.",
      players: ["Play the reference", "Play the other"],
      answers: [[4, "The same, sure"], [3, "The same, not sure"], [2, "Different, not sure"], [1, "Different, sure"]],
    },
    preference: {
      question: "Which sounds more natural?",
      hint: "Both say the same words.",
      players: ["Play A", "Play B"],
      answers: [["a", "A"], ["tie", "No difference"], ["b", "B"]],
    },
  };

  function newListener() {
    const listener = [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0"));
    return { listener: listener.join(""), trials: drawTrials(study), answers: [] };
  }

  function stored() {
    try {
      return JSON.parse(localStorage.getItem(storageKey));
    } catch {
      return null;
    }
  }

  // A browser may refuse localStorage without a word. The history entry then still outlasts a reload.
  let state = stored() ?? history.state ?? newListener();

  function button(label, onClick) {
    const made = document.createElement("button");
    made.textContent = label;
    made.addEventListener("click", onClick);
    return made;
  }

  function show() {
    audio.pause();
    element("problem").textContent = "";
    try {
      history.replaceState(state, "");
      localStorage.setItem(storageKey, JSON.stringify(state));
    } catch {
      element("problem").textContent = "This browser does not keep your answers, so save them before you leave.";
    }
    const place = state.answers.length;
    const trial = state.trials[place];
    element("welcome").hidden = true;
    element("trial").hidden = !trial;
    element("done").hidden = Boolean(trial);
    if (!trial) return;

    const part = PARTS[trial.question];
    const clips = trial.reference ? [trial.reference, ...trial.clips] : trial.clips;
    const unheard = new Set(clips.keys());
    const answers = part.answers.map(([answer, label]) => button(label, () => {
      state.answers.push(answer);
      show();
    }));
    // There are no controls to seek with, so a clip that has ended has been heard whole.
    const players = clips.map((clip, index) => button(part.players[index], () => {
      players.forEach((player, other) => player.classList.toggle("playing", other === index));
      audio.src = `audio/${clip}.wav`;
      audio.onended = () => {
        unheard.delete(index);
        players[index].classList.remove("playing");
        players[index].textContent = `${part.players[index]} again`;
        unlock();
      };
      audio.play().catch(() => {});  // another button interrupts it, and a missing file has its own event
    }));
    function unlock() {
      for (const answer of answers) answer.disabled = unheard.size > 0;
      element("wait").textContent = unheard.size ? "Listen to the end, and then answer." : "Now answer.";
    }
    unlock();
    Object.assign(element("progress"), { max: state.trials.length, value: place });
    element("place").textContent = `Question ${place + 1} of ${state.trials.length}`;
    element("question").textContent = part.question;
    element("hint").textContent = part.hint;
    element("players").replaceChildren(...players);
    element("answers").replaceChildren(...answers);
    element("back").disabled = !place;
    element("question").focus();
  }

  function save() {
    const votes = state.answers.map((answer, place) => {
      const { question, clips } = state.trials[place];
      return { question, clips, answer };
    });
    const { format, format_version } = study;
    const text = JSON.stringify({ format, format_version, study: study.id, listener: state.listener, votes });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    link.download = `votes-${state.listener}.json`;
    link.click();
  }

  audio.addEventListener("error", () => {
    element("problem").textContent = "The audio cannot be played. Unpack the whole folder, and open index.html in it.";
  });
  element("start").addEventListener("click", show);
  element("back").addEventListener("click", () => {
    state.answers.pop();
    show();
  });
  element("again").addEventListener("click", (event) => {
    event.preventDefault();
    save();  // so that the last listener's answers are never lost
    state = newListener();
    show();
  });
  for (const one of document.querySelectorAll("[data-save]")) one.addEventListener("click", save);
  element("total").textContent = state.trials.length;
  if (state.answers.length) show();
})();

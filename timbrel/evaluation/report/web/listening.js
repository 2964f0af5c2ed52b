"use strict";
// The blind A/B test.
(() => {
  const element = (id) => document.getElementById(id);
  const data = JSON.parse(element("listening").textContent);
  const pairs = data.pairs.map((pair) => ({ ...pair, audio: new Map(pair.audio) }));
  const storageKey = `timbrel-votes-${data.id}`;
  const fields = ["time", "question", "pair", "source", "target", "a", "b", "choice", "winner"];
  let votes = [];
  let trial = null;
  let isStored = true;

  // Read before each change, so that two open tabs lose none of each other's votes.
  // A browser may refuse localStorage without a word. The history entry then still outlasts a reload.
  function loadVotes() {
    try {
      if (isStored) votes = JSON.parse(localStorage.getItem(storageKey)) ?? history.state ?? votes;
    } catch {
      isStored = false;
    }
  }

  function changeVotes(change) {
    loadVotes();
    change();
    try {
      history.replaceState(votes, "");
      localStorage.setItem(storageKey, JSON.stringify(votes));
    } catch {
      isStored = false;
    }
  }

  const matchKey = (question, pair, a, b) => JSON.stringify([question, pair, ...[a, b].sort()]);

  // Every match that has no vote yet, with its sides in either order.
  function openTrials() {
    const question = element("question").value;
    const wanted = [element("first").value, element("second").value].filter(Boolean);
    const done = new Set(votes.map((vote) => matchKey(vote.question, vote.pair, vote.a, vote.b)));
    const trials = [];
    for (const pair of pairs) {
      if (question === "similarity" && !pair.audio.has("target")) continue;
      const systems = data.systems.filter((name) => pair.audio.has(name));
      for (const a of systems) {
        for (const b of systems) {
          const isWanted = a !== b && wanted.every((name) => name === a || name === b);
          if (isWanted && !done.has(matchKey(question, pair.number, a, b))) trials.push({ question, pair, a, b });
        }
      }
    }
    return trials;
  }

  function nextTrial() {
    const trials = openTrials();
    trial = trials[Math.floor(Math.random() * trials.length)] ?? null;
    element("trial").hidden = !trial;
    element("trial-target").hidden = trial?.question !== "similarity";
    for (const [id, name] of [["play-a", trial?.a], ["play-b", trial?.b], ["play-target", "target"]]) {
      element(id).pause();
      if (trial?.pair.audio.has(name)) element(id).src = trial.pair.audio.get(name);
    }
    showVotes(trial ? "" : " No match of this kind is left.");
  }

  function showVotes(remark = "") {
    const warning = isStored ? "" : " This browser does not keep them, so download them before you leave.";
    element("status").textContent = `Votes: ${votes.length}.${warning}${remark}`;
    element("download").disabled = element("undo").disabled = !votes.length;
    const tally = new Map();
    for (const vote of votes) {
      const [first, second] = [vote.a, vote.b].sort();
      const key = matchKey(vote.question, 0, first, second);
      if (!tally.has(key)) tally.set(key, { question: vote.question, first, second, counts: [0, 0, 0] });
      tally.get(key).counts[vote.choice === "tie" ? 2 : vote.winner === first ? 0 : 1] += 1;
    }
    element("tally").replaceChildren(...[...tally.values()].map(({ question, first, second, counts }) => {
      const line = document.createElement("li");
      line.textContent = `${question}: ${first} ${counts[0]}, ${second} ${counts[1]}, no difference ${counts[2]}`;
      return line;
    }));
  }

  // An apostrophe keeps a spreadsheet from running the cell as a formula.
  const cell = (value) => `"${String(value).replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

  element("start").addEventListener("click", nextTrial);
  for (const id of ["question", "first", "second"]) element(id).addEventListener("change", nextTrial);
  for (const button of document.querySelectorAll("[data-vote]")) {
    button.addEventListener("click", () => {
      const { question, pair, a, b } = trial;
      const choice = button.dataset.vote;
      const winner = { a, b, tie: "" }[choice];
      const about = { pair: pair.number, source: pair.source, target: pair.target };
      changeVotes(() => votes.push({ time: new Date().toISOString(), question, ...about, a, b, choice, winner }));
      nextTrial();
    });
  }
  element("undo").addEventListener("click", () => {
    changeVotes(() => votes.pop());
    showVotes();
  });
  element("download").addEventListener("click", () => {
    loadVotes();
    const rows = [fields, ...votes.map((vote) => fields.map((field) => vote[field]))];
    const text = rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    link.download = "votes.csv";
    link.click();
  });
  // One player at a time.
  document.addEventListener("play", (event) => {
    for (const player of document.querySelectorAll("audio")) if (player !== event.target && !player.paused) player.pause();
  }, true);
  loadVotes();
  showVotes();
})();

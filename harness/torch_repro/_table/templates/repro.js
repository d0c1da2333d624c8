// A link to a run opens it.
function openLinkedRun() {
  const run = document.getElementById(location.hash.slice(1));
  if (run instanceof HTMLDetailsElement) {
    run.open = true;
    run.scrollIntoView({ block: "center" });
  }
}
addEventListener("hashchange", openLinkedRun);
openLinkedRun();

// The page reads without this. It opens what a link points to, and filters the iterations.
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  target.hidden = false;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.scrollIntoView();
}
addEventListener("hashchange", reveal);
addEventListener("click", (event) => event.target.closest("a")?.getAttribute("href") === location.hash && reveal());
reveal();

for (const list of document.querySelectorAll(".iterations")) {
  const filter = list.querySelector(".filter");
  const [words, promoted] = filter.querySelectorAll("input");
  const rows = [...list.querySelectorAll(":scope > details")];
  let texts;
  filter.hidden = false;
  filter.addEventListener("input", () => {
    texts ??= rows.map((row) => row.textContent.toLowerCase());
    const wanted = words.value.trim().toLowerCase();
    rows.forEach((row, index) => {
      row.hidden = !texts[index].includes(wanted) || (promoted.checked && !row.classList.contains("won"));
    });
    filter.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  });
}

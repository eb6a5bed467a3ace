const [viewer, screen, image, slider, where, controls] =
  ["viewer", "screen", "slice", "slider", "where", "controls"].map((id) => document.getElementById(id));

async function start() {
  const answer = await fetch(viewer.dataset.slices, { redirect: "manual" });
  if (!answer.ok) {
    where.textContent = answer.status === 404 ? "The images are no longer kept." : "The images cannot be loaded.";
    return;
  }
  const { numbers, findings } = await answer.json();
  const fields = controls.elements;
  let asked = null;

  const wanted = () => `${viewer.dataset.slices}/${slider.value}?window=${fields.window.value}` +
    `&findings=${fields.findings.checked}&regions=${fields.regions.checked}`;

  // One request at a time, for wherever the user has got to by then.
  function show() {
    if (asked || image.getAttribute("src") === wanted()) return;
    asked = { index: Number(slider.value) };
    image.src = wanted();
  }
  image.addEventListener("load", () => {
    where.textContent = numbers[asked.index] === null ? `Slice ${asked.index + 1}` : `Image ${numbers[asked.index]}`;
    [image.hidden, asked] = [false, null];
    show();
  });
  image.addEventListener("error", () => {
    where.textContent = "This slice cannot be loaded. Load the page again.";
    [image.hidden, asked] = [true, null];
  });

  function goTo(finding) {
    [slider.value, fields.window.value] = [finding.slice, finding.window];
    show();
  }
  document.querySelectorAll("#findings button").forEach((button, index) => {
    button.disabled = false;
    button.addEventListener("click", () => goTo(findings[index]));
  });
  screen.addEventListener("wheel", (event) => {
    event.preventDefault();
    slider.value = Number(slider.value) - Math.sign(event.deltaY);
    show();
  }, { passive: false });
  slider.addEventListener("input", show);
  controls.addEventListener("change", show);
  slider.max = numbers.length - 1;
  goTo(findings[0] ?? { slice: numbers.length >> 1, window: "lung" });
}
start();

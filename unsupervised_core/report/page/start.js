// Start each part that this run's page has.

function startTheme() {
  const [root, button] = [document.documentElement, byId("theme")];
  const system = matchMedia("(prefers-color-scheme: dark)");
  function use(isDark) {
    root.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light" : "Dark";
    ask("theme");
  }
  button.addEventListener("click", () => use(root.dataset.theme === "light"));
  system.addEventListener("change", () => use(system.matches));
  use(system.matches);
}

function startSheet() {
  const sheet = byId("sheet");
  byId("sheet-close").addEventListener("click", () => sheet.close());
  sheet.addEventListener("click", ({ target, offsetX: x, offsetY: y }) => {
    if (target === sheet && (x < 0 || y < 0 || x > sheet.offsetWidth || y > sheet.offsetHeight)) sheet.close();
  });
}

const PARTS = {
  theme: startTheme,
  sheet: startSheet,
  map: startMap,
  "unlabelled-list": startUnlabelled,
  "second-look": startSecondLook,
  "cluster-list": startClusters,
  trials: startTrials,
  "change-list": startChanges,
  history: startHistory,
  arrivals: startArrivals,
  "duplicate-list": startDuplicates,
  "outlier-list": startOutliers,
  "reject-list": startRejects,
};
for (const [id, start] of Object.entries(PARTS)) if (byId(id)) start();

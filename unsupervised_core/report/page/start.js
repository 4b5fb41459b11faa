// Start each part that this run's page has.

function startColourScheme() {
  const [root, button] = [document.documentElement, byId("theme")];
  const system = matchMedia("(prefers-color-scheme: dark)");
  function use(isDark) {
    root.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light" : "Dark";
    emit("scheme");
  }
  button.addEventListener("click", () => use(root.dataset.theme === "light"));
  system.addEventListener("change", () => use(system.matches));
  use(system.matches);
}

function startDialog() {
  const dialog = byId("item-dialog");
  byId("item-dialog-close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("click", ({ target, offsetX: x, offsetY: y }) => {
    if (target === dialog && (x < 0 || y < 0 || x > dialog.offsetWidth || y > dialog.offsetHeight)) dialog.close();
  });
}

const PARTS = {
  theme: startColourScheme,
  "item-dialog": startDialog,
  news: startNews,
  map: startMap,
  "unlabelled-list": startUnlabelled,
  "second-look": startSecondLook,
  "theme-list": startThemes,
  "cluster-list": startClusters,
  trials: startTrials,
  "surge-list": startSurges,
  "change-list": startChanges,
  history: startHistory,
  novel: startNovel,
  "duplicate-list": startDuplicates,
  "outlier-list": startOutliers,
  defects: startDefects,
  "reject-list": startRejects,
};
for (const [id, start] of Object.entries(PARTS)) if (byId(id)) start();

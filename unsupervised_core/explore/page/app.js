// Switch between the screens, notice what others commit, and wait for a missing map.

const POLL_MILLISECONDS = 2000;
const SCREENS = { Browse: null, Label: "label" };

const reloadButton = () => action("Reload", () => location.reload());

function startScreens() {
  const leave = { mode: null, class: null, selected: null, dialog: null };
  const press = choices(byId("screens"), Object.keys(SCREENS), (it) => change({ ...leave, screen: SCREENS[it] }));
  let wasLabelling = false;
  onView(["screen"], async () => {
    const isLabelling = Boolean(view.screen);
    press(isLabelling ? "Label" : "Browse");
    byId("labelling").hidden = !isLabelling;
    byId("overview").hidden = isLabelling;
    byId("sections").classList.toggle("unseen", isLabelling);
    const comesBack = wasLabelling && !isLabelling;
    wasLabelling = isLabelling;
    // The map and the counts were rendered for one commit.
    if (comesBack && (!data.app.hasMap || (await call("state")).commit !== data.app.commit)) location.reload();
  });
}

async function watchStore() {
  for (let seen = data.app.version, isDown = false; ; await pause(POLL_MILLISECONDS)) {
    if (document.hidden) continue;
    try {
      const { version } = await call("state");
      if (view.screen) await showProgress();
      if (version !== seen && !byId("form-dialog").open) {
        seen = version;
        notify("The store has a new run or new names.", { button: reloadButton(), lasts: true });
      }
      isDown = false;
    } catch (error) {
      if (!isDown) notify(error.message, { lasts: true });
      isDown = true;
    }
  }
}

/** A run with --no-report has no map and no examples of its findings. The rest works meanwhile. */
async function awaitMap() {
  if (data.app.hasMap) return;
  const stage = byId("canvas").parentNode;
  stage.classList.add("undrawn");
  stage.append(h("p.waiting", { role: "status" }, "Drawing the map, which this run left out…"));
  byId("caption").hidden = true;
  for (const section of ["duplicates", "outliers", "defects", "rejects"].map(byId).filter(Boolean)) {
    show(section, section.querySelector("h2"), h("p.empty", "This follows with the map."));
  }
  await call("draw_map").catch((error) => {
    show(stage.lastChild, error.message);
    return new Promise(() => {});
  });
  if (view.screen) return;
  if (!document.activeElement.matches("dialog *, input")) return location.reload();
  show(stage.lastChild, "The map is ready.", h("div.actions", reloadButton()));
}

function startApp() {
  addEventListener("unhandledrejection", ({ reason }) => notify(reason.message, { lasts: true }));
  for (const start of [startScreens, startFilters, startCuration, startLabelling, awaitMap, watchStore]) start();
}

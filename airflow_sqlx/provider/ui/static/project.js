// The DAG's actions, and the server's preview of a run or a backfill. The browser has no selection logic.

import { plugin } from "./api.js";

export class Project {
  constructor(catalogue) {
    this.catalogue = catalogue;
  }

  /** Returns the server's preview of a form, plus all actions by task id and those in the run, with `effect` and `origin`. */
  async preview(form, signal) {
    const { isBackfill, parameters, when } = form;
    const route = isBackfill ? "backfill_preview" : when.date ? "dated_preview" : "preview";
    const preview = await plugin(route, { search: when, body: parameters, signal });
    if (preview.version !== this.catalogue.version) {
      this.catalogue = await plugin("catalogue", { signal });
      if (preview.version !== this.catalogue.version) throw new Error("The DAG is being changed. Try again.");
    }
    const steps = new Map(Object.entries(preview.steps));
    const skippable = new Set(preview.skippable);
    const actions = this.catalogue.actions.map((action) => {
      const [effect, origin] = steps.get(action.task_id) ?? [];
      return { ...action, effect, origin, skippable: skippable.has(action.task_id) };
    });
    return {
      ...preview,
      isBackfill,
      parameters,
      actions: new Map(actions.map((action) => [action.task_id, action])),
      inRun: actions.filter((action) => action.effect),
      hasOtherTasks: this.catalogue.has_other_tasks,
      canStart: !preview.obstacle && (!isBackfill || preview.dates.length > 0),
      // What the user confirms. The request is no part of it, because that holds the time.
      toJSON: () => ({ ...preview, parameters, request: null, name: null, command: null }),
    };
  }
}

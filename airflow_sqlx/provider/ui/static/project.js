// The DAG's actions, and the server's preview of a run. The browser has no selection logic.

import { plugin } from "./api.js";

export class Project {
  constructor(catalogue) {
    this.catalogue = catalogue;
  }

  /** Returns the server's preview, plus all actions by task id and those in the run, with `effect` and `origin`. */
  async preview(parameters) {
    const preview = await plugin("preview", { body: parameters });
    if (preview.version !== this.catalogue.version) {
      this.catalogue = await plugin("catalogue");
      if (preview.version !== this.catalogue.version) throw new Error("The DAG is being changed. Try again.");
    }
    const steps = new Map(Object.entries(preview.steps));
    const actions = this.catalogue.actions.map((action) => {
      const [effect, origin] = steps.get(action.task_id) ?? [];
      return { ...action, effect, origin };
    });
    return {
      ...preview,
      parameters,
      actions: new Map(actions.map((action) => [action.task_id, action])),
      inRun: actions.filter((action) => action.effect),
      hasOtherTasks: this.catalogue.has_other_tasks,
    };
  }
}

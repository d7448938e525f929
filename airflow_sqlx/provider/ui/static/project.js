// The DAG's actions, and the server's word on what a run would do with them. No selection rule lives in the browser.

import { plugin } from "./api.js";

export class Project {
  constructor(catalogue) {
    this.catalogue = catalogue;
  }

  /** Adds to the server's preview every action by task id, and those in the run with their `effect` and `origin`. */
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

// The parts of the two packages that the drivers use. Neither ships types.

declare module "mesos-framework" {
  interface Status {
    task_id: { value: string };
    state: string;
    reason?: string;
  }

  interface Task {
    commandInfo: object;
    resources: { cpus: number; mem: number; disk: number; ports: number };
    healthCheck?: { http: { path: string } };
  }

  class Scheduler {
    constructor(options: {
      masterUrl: string;
      port: string;
      frameworkName: string;
      masterConnectionTimeout: number;
      restartStates: string[];
      logging: { path: string; fileName: string; level: string };
      tasks: Record<string, Task>;
    });
    launchedTasks: { name: string; taskId: string; runtimeInfo: { agentId: string } }[];
    on(event: "ready" | "sent_teardown", listener: () => void): this;
    on(event: "subscribed", listener: (subscribed: { frameworkId: string }) => void): this;
    on(event: "update", listener: (update: { status: Status }) => void): this;
    on(event: "error", listener: (error: string | { message: string }) => void): this;
    subscribe(): void;
    kill(taskId: string, agentId: string): void;
    reconcile(): void;
    teardown(): void;
  }

  const Mesos: { getMesos(): { CommandInfo: new (fields: { value: string }) => object } };
}

declare module "@dcos/mesos-client" {
  interface Observable {
    subscribe(next: (text: string) => void, error: (failure: object) => void): void;
  }

  function stream(call: { type: string }, url: string): Observable;
  function request(call: { type: string }, url: string): Observable;
}

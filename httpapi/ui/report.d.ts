// The JSON that the UI reads. The Go package api/report defines it.

export type Quantities = Partial<Record<string, number>>;
export type Section = "masters" | "agents" | "frameworks" | "tasks" | "lingering" | "hard_stops";

export interface Status {
  cluster_id: string;
  version: string;
  time: string;
  total: Quantities;
  used: Quantities;
  masters: Master[];
  agents: Agent[];
  frameworks: Framework[];
  tasks: Task[];
  lingering: Teardown[];
  hard_stops: HardStop[];
  matched: Partial<Record<Section, number>>;
  task_states: Record<string, number>;
}

export interface Master {
  address: string;
  state: string;
  problem?: string;
}

export interface Agent {
  id: string;
  hostname: string;
  address: string;
  version: string;
  state: string;
  total: Quantities;
  used: Quantities;
  tasks: number;
  warnings?: string[];
}

export interface Framework {
  id: string;
  name: string;
  user: string;
  principal?: string;
  roles: string[];
  state: string;
  registered: string;
  tasks: number;
  used: Quantities;
}

export interface Task {
  id: string;
  run: string;
  name: string;
  framework_id: string;
  framework: string;
  agent_id: string;
  hostname: string;
  state: string;
  reason?: string;
  message?: string;
  healthy?: boolean;
  resources: Quantities;
  launched: string;
  ended?: string;
  peak_memory_bytes?: number;
  cpu_seconds?: number;
}

export interface Teardown {
  framework_id: string;
  name: string;
  cause?: string;
  hard_stop_in_seconds: number;
  left: { agent_id: string; hostname: string; phase: string; tasks: number }[];
}

export interface HardStop {
  time: string;
  framework_id: string;
  name: string;
  agent_id: string;
  hostname: string;
  phase: string;
  tasks: number;
  why: string;
}

export interface Why {
  reasons: { cause: string; role?: string; message: string }[];
  roles: { role: string; weight: number; share: number; allocated: Quantities; limits?: Quantities }[];
}

export interface Usage {
  points: UsagePoint[];
}

export interface UsagePoint {
  time: string;
  tasks: number;
  total: Quantities;
  used: Quantities;
}

// The server writes fields.js from its own declarations, in __init__.py.
export const FIELDS: Record<string, string>;
export const STEP_FIELDS: Record<string, string>;
export const FLAGS: string[];
export const HIDEABLE: string[];
export const ALIASES: Record<string, string>;

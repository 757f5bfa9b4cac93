/// <reference lib="esnext.disposable" />

export interface GatewayOptions {
  /** Further options of `dynaport serve`, such as `["--scans", "deny"]`. */
  args?: readonly string[];
  /** How long it may take to start. The default is a minute. */
  timeoutMs?: number;
}

export interface Gateway extends AsyncDisposable {
  /** The connection string for a MongoDB driver. */
  readonly uri: string;
  /** Ends the gateway and removes its data, as the end of this process also does. It may be called again. */
  stop(): Promise<void>;
}

/**
 * Starts an empty gateway on an embedded DynamoDB and a free loopback port.
 * Rejects with the gateway's message if it does not start.
 */
export function startGateway(options?: GatewayOptions): Promise<Gateway>;

/** The program that was installed with this package. Throws if there is none for this platform. */
export function binaryPath(): string;

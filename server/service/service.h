#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/batcher/batcher.h"
#include "server/service/admission/api_keys.h"
#include "server/service/admission/ticket.h"
#include "server/service/reply/reply.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

struct ServiceOptions {
  // If this is unset, no key is required. Each named key counts as a client of its own, in fair
  // sharing and in the metrics.
  std::optional<std::vector<ApiKey>> api_keys;
  size_t max_request_bytes = size_t{512} << 20;  // of host memory, for all open requests together
  // A stream whose reader asks for nothing for this long is cancelled.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  // A stream that has been silent for this long gets an empty update.
  std::chrono::milliseconds keep_alive_interval = std::chrono::seconds(10);
  bool vllm_metrics = false;  // adds the gauges that Kubernetes' inference gateway reads
};

// Receives a request's updates on a worker thread, one at a time, and must not block. Exactly one
// update has `end` set, after which the listener is destroyed. If the listener throws, that update
// counts as lost, and its last update is an error.
using Listener = std::function<void(Update)>;
// Decodes a request from the bytes that were received. It runs on a worker thread, before any
// update.
using RequestReader = std::function<absl::StatusOr<GenerationRequest>()>;

// What the service is doing at one moment.
struct ServiceStatus {
  const ServedModel* model = nullptr;  // null while it loads
  BatcherStats stats;
  ExpertMap experts;
};

// A drain waits until every one of these has been destroyed.
using DrainHold = std::shared_ptr<const void>;

// Answers requests from any protocol. Before Start and after Stop, they fail as Unavailable. Any
// thread may call any method, and none waits for the engine unless its comment says so.
//
// To shut down: Stop the service, then the HTTP and gRPC servers, then the batcher.
class Service {
 public:
  explicit Service(ServiceOptions options = {});
  ~Service();

  // Call it once. The batcher must live until Stop has returned.
  void Start(ServedModel model, Batcher& batcher);
  // Makes health() fail, so that load balancers stop sending requests. Requests are still served.
  void Drain();
  [[nodiscard]] bool draining() const;
  // A transport keeps a hold from a request's arrival until its reply has been sent.
  [[nodiscard]] DrainHold HoldDrain() const;
  [[nodiscard]] int64_t drain_holds() const;
  // Ends every open request as Unavailable, and waits until each listener has had its last update.
  void Stop();

  // Says whether new requests should be sent to this server.
  [[nodiscard]] absl::Status health() const;
  // Returns the model called `name`, which may be empty. The model lives as long as the service.
  [[nodiscard]] absl::StatusOr<const ServedModel*> FindModel(std::string_view name = {}) const;
  [[nodiscard]] const ServiceOptions& options() const;
  // This only affects a service that was created with keys. Open requests continue.
  void ReplaceApiKeys(std::vector<ApiKey> keys);
  // Checks the value of an Authorization header, and gives the key's name.
  [[nodiscard]] absl::StatusOr<std::string> Authorize(std::string_view authorization) const;
  // Authorizes a request, counts a refusal in the metrics, and issues the request's ticket.
  // `address` identifies the client if its key has no name.
  absl::StatusOr<std::shared_ptr<Ticket>> Admit(std::string_view authorization,
                                                std::string_view address);
  // Issues a ticket to a request that needs no key: a probe, or one from this process.
  [[nodiscard]] std::shared_ptr<Ticket> AdmitUnchecked() const;
  // Fails as health() does, except while the model loads.
  [[nodiscard]] absl::StatusOr<ServiceStatus> status() const;
  // Returns the metrics in Prometheus's text format.
  [[nodiscard]] std::string RenderMetrics() const;

  // Starts a request and returns at once. If it is refused, the error is the listener's only
  // update. The bytes that the ticket holds for the body select the pool that runs `read`, and are
  // released afterwards.
  std::shared_ptr<Generation> Generate(std::shared_ptr<Ticket> ticket, RequestReader read,
                                       Listener listener);
  // Waits for the end. `on_update` runs on the calling thread, and cancels by returning false.
  absl::Status GenerateAndWait(GenerationRequest request,
                               const std::function<bool(const Update&)>& on_update);

  // These two run on the calling thread for a time that grows with the input, so I/O threads call
  // them through Offload.
  [[nodiscard]] absl::StatusOr<TokenIds> Tokenize(const TokenizeRequest& request,
                                                  Ticket& ticket) const;
  [[nodiscard]] absl::StatusOr<std::string> Detokenize(const DetokenizeRequest& request,
                                                       Ticket& ticket) const;
  void Offload(std::shared_ptr<Ticket> ticket, std::function<void()> work);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway

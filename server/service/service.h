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
  // Unset admits everyone. Keys with names are clients of their own, and are counted apart.
  std::optional<std::vector<ApiKey>> api_keys;
  size_t max_request_bytes = size_t{512} << 20;  // of host memory, for all open requests together
  // A stream whose reader asks for nothing for this long is cancelled.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  // A stream with nothing to say for this long gets an empty update.
  std::chrono::milliseconds keep_alive_interval = std::chrono::seconds(10);
  bool vllm_metrics = false;  // adds the gauges of vllm_metrics.h
};

// Gets a request's updates on a worker thread, one at a time, and must not block. Exactly one
// update has `end` set, after which the listener is destroyed. A listener that throws is taken
// to have missed that update, and gets an error as its last.
using Listener = std::function<void(Update)>;
// Decodes a request from its wire form. It runs on a worker thread, before any update.
using RequestReader = std::function<absl::StatusOr<GenerationRequest>()>;

// A drain waits until all of these are gone.
using DrainHold = std::shared_ptr<const void>;

// Answers requests, whichever protocol brought them. Until Start and after Stop, the answer is
// Unavailable. All calls are safe on any thread, and none waits for the engine unless it says so.
//
// To shut down: Stop the service, then the HTTP and gRPC servers, then the batcher.
class Service {
 public:
  explicit Service(ServiceOptions options = {});
  ~Service();

  // Call it once. The batcher must live until Stop has returned.
  void Start(ServedModel model, Batcher& batcher);
  // Makes health() fail, so that load balancers turn away. Requests are still served.
  void Drain();
  [[nodiscard]] bool draining() const;
  // A wire keeps one from a request's arrival until its reply has left.
  [[nodiscard]] DrainHold HoldDrain() const;
  [[nodiscard]] int64_t drain_holds() const;
  // Ends every open request as Unavailable, and waits until their listeners have heard.
  void Stop();

  // Whether new requests should come here.
  [[nodiscard]] absl::Status health() const;
  // The model that answers to `name`, which may be empty. It lives as long as the service.
  [[nodiscard]] absl::StatusOr<const ServedModel*> FindModel(std::string_view name = {}) const;
  [[nodiscard]] const ServiceOptions& options() const;
  // Only for a service that was given keys. Requests that are open already go on.
  void ReplaceApiKeys(std::vector<ApiKey> keys);
  // Checks the value of an Authorization header, and gives the key's name.
  [[nodiscard]] absl::StatusOr<std::string> Authorize(std::string_view authorization) const;
  // The same, but a refusal is counted. `address` tells clients apart if their keys do not.
  absl::StatusOr<std::shared_ptr<Ticket>> Admit(std::string_view authorization,
                                                std::string_view address);
  // For a request that needs no key: a probe, or one from this process.
  [[nodiscard]] std::shared_ptr<Ticket> AdmitUnchecked() const;
  // In Prometheus's text format.
  [[nodiscard]] std::string RenderMetrics() const;

  // Returns at once. A refusal too reaches the listener, as its only update. What the ticket holds
  // for the body tells how much work it is to read, and is given back afterwards.
  std::shared_ptr<Generation> Generate(std::shared_ptr<Ticket> ticket, RequestReader read,
                                       Listener listener);
  // Waits for the end. `on_update` runs on the calling thread, and cancels by returning false.
  absl::Status GenerateAndWait(GenerationRequest request,
                               const std::function<bool(const Update&)>& on_update);

  // These work on the calling thread, for a time that grows with the input. I/O threads Offload.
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

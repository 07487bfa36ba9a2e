#include "server/cli/bench/bench_client.h"

#include <curl/curl.h>

#include <deque>
#include <utility>

#include "server/cli/bench/completion_stream.h"
#include "server/cli/curl_request.h"

namespace spillway {
namespace {

// Requests to one URL that are under way together.
class RequestBatch {
 public:
  RequestBatch(std::string url, const std::string& api_key, std::string ca_file,
               const BenchClient::Receiver& receive)
      : url_(std::move(url)), ca_file_(std::move(ca_file)), receive_(receive) {
    headers_ = curl_slist_append(headers_, "Content-Type: application/json");
    headers_ = curl_slist_append(headers_, "Expect:");  // saves a round trip before a large body
    if (!api_key.empty()) {
      headers_ = curl_slist_append(headers_, ("Authorization: Bearer " + api_key).c_str());
    }
  }
  RequestBatch(const RequestBatch&) = delete;
  RequestBatch& operator=(const RequestBatch&) = delete;

  ~RequestBatch() {
    for (const Call& call : calls_) curl_multi_remove_handle(multi_, call.request.get());
    calls_.clear();
    curl_multi_cleanup(multi_);
    curl_slist_free_all(headers_);
  }

  // Adds a POST, or a GET if `body` is null. The body must outlive the batch.
  void Add(const char* body) {
    Call* call = &calls_.emplace_back(
        Call{this, NewCurlRequest(url_, ca_file_), static_cast<int>(calls_.size())});
    CURL* handle = call->request.get();
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &RequestBatch::OnBytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, call);
    if (body != nullptr) curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body);
    curl_multi_add_handle(multi_, handle);
  }

  absl::Status Run(const BenchClient::DelayedRequest* late = nullptr) {
    while (true) {
      int running = 0;
      const CURLMcode code = curl_multi_perform(multi_, &running);
      if (code != CURLM_OK) return absl::InternalError(curl_multi_strerror(code));
      if (dropped_) return absl::OkStatus();
      int queued = 0;
      while (const CURLMsg* ended = curl_multi_info_read(multi_, &queued)) {
        SPILLWAY_RETURN_IF_ERROR(CheckEnded(*ended));
      }
      if (running == 0) return absl::OkStatus();
      if (late != nullptr && late->is_due()) {
        Add(std::exchange(late, nullptr)->body.c_str());
        continue;
      }
      curl_multi_poll(multi_, nullptr, 0, 1000, nullptr);
    }
  }

 private:
  struct Call {
    RequestBatch* batch;
    CurlRequest request;
    int index;
    std::string refusal;  // the body of a reply other than 200
  };

  static long HttpStatusOf(CURL* handle) {
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  static size_t OnBytes(char* data, size_t /*one*/, size_t size, void* context) {
    Call& call = *static_cast<Call*>(context);
    RequestBatch& batch = *call.batch;
    if (HttpStatusOf(call.request.get()) != 200) {
      call.refusal.append(data, size);
    } else if (!batch.dropped_) {
      batch.dropped_ = !batch.receive_(call.index, {data, size});
    }
    return size;
  }

  [[nodiscard]] absl::Status CheckEnded(const CURLMsg& ended) const {
    if (ended.data.result != CURLE_OK) {
      return NoAnswerFrom(url_, ended.data.result, "start `spillway serve`, or correct --url");
    }
    const long status = HttpStatusOf(ended.easy_handle);
    if (status == 200) return absl::OkStatus();
    Call* call = nullptr;
    curl_easy_getinfo(ended.easy_handle, CURLINFO_PRIVATE, &call);
    return absl::UnavailableError(
        fmt::format("{} answered {}: {}", url_, status, ServerMessage(call->refusal)));
  }

  std::string url_;
  std::string ca_file_;
  const BenchClient::Receiver& receive_;
  CURLM* multi_ = curl_multi_init();
  curl_slist* headers_ = nullptr;
  std::deque<Call> calls_;  // libcurl holds their addresses
  bool dropped_ = false;
};

}  // namespace

BenchClient::BenchClient(std::string url, std::string api_key, std::string ca_file)
    : url_(std::move(url)), api_key_(std::move(api_key)), ca_file_(std::move(ca_file)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  while (url_.ends_with('/')) url_.pop_back();
  // OpenAI's clients take the base URL with this suffix, so people paste it.
  constexpr std::string_view kVersion = "/v1";
  if (url_.ends_with(kVersion)) url_.resize(url_.size() - kVersion.size());
}

absl::StatusOr<std::string> BenchClient::Get(const std::string& path) const {
  std::string body;
  const Receiver append = [&](int /*request*/, std::string_view bytes) {
    body += bytes;
    return true;
  };
  RequestBatch batch(url_ + path, api_key_, ca_file_, append);
  batch.Add(nullptr);
  SPILLWAY_RETURN_IF_ERROR(batch.Run());
  return body;
}

absl::Status BenchClient::PostAll(const std::string& path, const std::vector<std::string>& bodies,
                                  const Receiver& receive, const DelayedRequest* late) const {
  RequestBatch batch(url_ + path, api_key_, ca_file_, receive);
  for (const std::string& body : bodies) batch.Add(body.c_str());
  return batch.Run(late);
}

}  // namespace spillway

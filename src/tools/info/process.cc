#include "tools/info/process.h"

#include <poll.h>
#include <sys/mman.h>

namespace ipcx::info {

Process::Process(const Words& command, std::chrono::seconds timeout)
    : name_(command.back() == worker_argument ? "a test process" : command.front()),
      timeout_(timeout), output_(memfd_create("output", MFD_CLOEXEC))
{
    need(output_.get() >= 0, "memfd_create");
    std::vector<char*> arguments;
    for (const std::string& word : command) {
        arguments.push_back(const_cast<char*>(word.c_str()));
    }
    arguments.push_back(nullptr);

    child_.emplace([&](const WorkerSocket&) {
        dup2(output_.get(), STDOUT_FILENO);
        dup2(output_.get(), STDERR_FILENO);
        execv(arguments.front(), arguments.data());
    });
}

// A worker that ends by itself leaves no socket or shared memory behind.
Process::~Process()
{
    child_->socket().hang_up();
    child_->wait_until(Clock::now() + std::min(timeout_, std::chrono::seconds(2)));
}

void Process::post(const InfoRequest& request, const std::string& text) const
{
    child_->socket().send<InfoRequest>({request, text});
}

std::string Process::answer()
{
    pollfd waiting{child_->socket().descriptor(), POLLIN, 0};
    if (poll(&waiting, 1, static_cast<int>(timeout_.count() * 1000)) <= 0) {
        throw Lost(name_ + " gave no answer within " + std::to_string(timeout_.count()) + " s");
    }
    const auto reply = child_->socket().receive<InfoReply>();
    if (!reply) {
        const std::string ending = child_->wait_until(Clock::now() + timeout_).value_or("hung up");
        const Words last_words = new_lines();
        throw Lost(name_ + " " + ending + (last_words.empty() ? "" : ": " + last_words.front()));
    }
    if (reply->header.outcome == InfoReply::Outcome::unsupported) {
        throw Unsupported(reply->text);
    }
    if (reply->header.outcome == InfoReply::Outcome::failed) {
        throw std::runtime_error(reply->text);
    }
    return reply->text;
}

std::string Process::ask(const InfoRequest& request, const std::string& text)
{
    post(request, text);
    return answer();
}

void Process::wait_for_exit()
{
    if (!child_->wait_until(Clock::now() + timeout_)) {
        throw Lost(name_ + " did not end within " + std::to_string(timeout_.count()) + " s");
    }
}

Words Process::new_lines()
{
    std::string text;
    std::array<char, 4096> part{};
    for (ssize_t length = 0;
         (length = pread(output_.get(), part.data(), part.size(), read_so_far_)) > 0;
         read_so_far_ += length) {
        text.append(part.data(), length);
    }
    return split(text, '\n');
}

} // namespace ipcx::info

my @rows = map { { id => $_, name => sprintf("%d:%.2f", $_ * 7919 % 211, $_ / 3) } } 1 .. 60;
my %by_digit;
push @{ $by_digit{ substr($_->{name}, 0, 1) } }, $_ for sort { $a->{name} cmp $b->{name} } @rows;
(my $text = join ",", map { uc $_->{name} } @rows) =~ s/(\d+)\.(\d)/$1 + $2/ge;
print scalar(reverse $text), pack("NZ*", 7, "a"), join("|", splice(@rows, 2, 3)), "\n";
package Shape { sub new { bless { sides => $_[1] }, $_[0] } sub DESTROY { } sub sides { $_[0]{sides} } }
eval { local $_ = Shape->new(3); die { code => $_->sides } };
print $@->{code}, eval("1 + 2"), "$_ => @{[ scalar @{ $by_digit{$_} } ]}\n" for sort keys %by_digit;
open my $file, "+>", \my $buffer or die;
printf $file "%s\n", $_ for split /[,:]/, $text;
seek $file, 0, 0;
tr/0-9/a-j/, chomp, print while <$file>;
